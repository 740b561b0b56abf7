"""Results as files: JSON, plots and self-contained pages."""

REPORT_FILES = ("fppl_rppl.png", "report.html", "metrics.json")
"""All that nlo writes in a report's folder. Anything else there is the user's."""
