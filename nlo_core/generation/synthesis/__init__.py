"""The steps of `nlo synthesize`. `pipeline/synthesize.py` runs them."""
