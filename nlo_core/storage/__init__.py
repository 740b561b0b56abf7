"""Files on a disk or in an object store, locks on them, and the stored form of a model."""
