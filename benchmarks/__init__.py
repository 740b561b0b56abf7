"""Scripts that measure speed and memory. They are not installed."""
