"""Run-wide settings and the presets. Each component has its own settings; `pipeline/settings.py` joins them."""
