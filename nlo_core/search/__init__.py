"""Recovers a text from its sentence embedding by a search over edits, for any encoder and with no training."""
