"""`nlo compare`: finished runs side by side, as tables that can go into a paper."""
