"""The table of `docs/performance.md`."""
