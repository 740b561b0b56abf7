"""Personal values. Those that a pattern makes certain are replaced before training, and rare names are not written."""
