"""What each stage does, as plain functions. A `Runner` decides where they run."""
