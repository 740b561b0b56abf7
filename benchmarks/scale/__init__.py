"""Whether a hundred times the usual corpus costs only time."""
