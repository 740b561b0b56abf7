"""Results as files: JSON, plots and self-contained pages."""
