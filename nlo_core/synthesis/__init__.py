"""Synthetic data: new, distinct, labelled sentences in a file, with evidence of what they are worth."""
