"""`nlo sweep`: `job.py` is the whole of it, `study.py` its state, and `tuner.py` and `trial.py` run on Ray Tune."""
