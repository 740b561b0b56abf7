"""`nlo audit`: what stored vectors give away, and what stops it."""
