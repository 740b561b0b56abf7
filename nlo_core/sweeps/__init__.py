"""What a sweep measures and remembers. `tune_spaces` chooses its trials, and `ray_jobs.sweep` runs them."""
