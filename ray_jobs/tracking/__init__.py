"""MLflow: the store, logging runs, sweeps and probes to it, and the logged model."""
