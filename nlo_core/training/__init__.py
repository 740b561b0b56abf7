"""The one training loop, and what it needs: batches, workers and checkpoints. It knows no model."""
