"""Text on its way to training: reading, splitting, tokenising, and the demo corpus."""
