"""`nlo explore`: a page on loopback. `server.py` routes its calls to `session.py`, which holds the model."""
