"""Measuring a trained run: the table of scores, the studies, probes, rating sheets and the report."""
