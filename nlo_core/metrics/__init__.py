"""Measures of generated text and vectors."""
