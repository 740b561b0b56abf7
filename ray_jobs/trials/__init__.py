"""`nlo sweep`. Start at `job.py`; `state.py` is what it has done so far, and `tuner.py` runs its trials on Ray Tune."""
