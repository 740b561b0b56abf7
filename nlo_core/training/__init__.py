"""The one training loop, and what it needs: batches, workers, checkpoints and objectives."""
