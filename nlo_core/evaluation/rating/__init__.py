"""Blind A/B comparison by people (the paper's Table 7): a sheet for raters, and the tally of filled sheets."""
