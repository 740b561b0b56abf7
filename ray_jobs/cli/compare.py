"""`nlo compare`."""

import sys
from typing import Annotated

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options


def compare(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Run folders, or runs:/ or models:/ addresses.")],
    form: Annotated[str, Option("--format", metavar="NAME", help="markdown, csv or latex.")] = "markdown",
    table: Annotated[
        str, Option(metavar="NAME", help="runs; or the paper's table 1 (noise) or 6 (systems by decoding).")
    ] = "runs",
    unranked: Annotated[
        bool, Option("--unranked", help="Keep the order given, and allow runs that were scored differently.")
    ] = False,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Put runs side by side, with the settings that differ and their scores.

    One sweep alone gives its trials, and one run of several seeds its replicates.
    """
    from nlo_core.evaluation.comparing.table import FORMATS
    from nlo_core.evaluation.comparing.tables import TABLES
    from ray_jobs.stored_results import read_results

    for option, name, choices in (("--format", form, FORMATS), ("--table", table, TABLES)):
        if name not in choices:
            raise NloError(f"There is no {option} {name!r}. Choose from {', '.join(choices)}.")
    made = TABLES[table](read_results(list(dict.fromkeys(runs)), tracking_uri), not unranked).without_empty_columns()
    print(FORMATS[form](made), end="")
    if form == "csv":
        print(" ".join(made.notes), file=sys.stderr)
