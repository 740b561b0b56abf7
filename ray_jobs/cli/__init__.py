"""The command line. Each command imports what it needs when it runs, so that `nlo --help` is quick."""

import io
import re
import signal
import sys
from typing import NoReturn

import typer

from nlo_core.errors import NloError, RunFailedError, explain
from nlo_core.kernels.memory import collect_garbage_less_often
from ray_jobs.cli import (
    audit,
    compare,
    decode,
    encode,
    explore,
    generate,
    inspect,
    log_model,
    probe,
    rating,
    rewrite,
    score,
    status,
    sweep,
    synthesize,
    train,
    ui,
)
from ray_jobs.cli.options import with_groups

app = typer.Typer(
    help="Learn a sentence generator from a corpus. Try: nlo train demo --preset demo --out runs/demo",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    inspect.inspect,
    train.train,
    sweep.sweep,
    status.status,
    compare.compare,
    generate.sample,
    synthesize.synthesize,
    rewrite.reconstruct,
    encode.encode,
    decode.decode,
    audit.audit,
    rewrite.paraphrase,
    generate.interpolate,
    explore.explore,
    score.score,
    probe.probe,
    rating.ab,
    rating.tally,
    train.evaluate,
    log_model.log_model,
    ui.ui,
):
    app.command()(with_groups(command))


def main() -> None:
    """Exits with 2 for a mistake in the input, 1 for work that failed, and 130 after Ctrl-C."""
    collect_garbage_less_often()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as corpora are read, whatever the locale
    for argument in sys.argv[1:]:
        if re.search("[\ud800-\udfff]", argument):  # how Python keeps bytes that it cannot decode
            _fail(f"The argument {argument!a} is not UTF-8. Retype it, or rename the file.", 2)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is treated as Ctrl-C
    try:
        app(prog_name="nlo")
    except SystemExit as stop:
        if stop.code == 130 and sys.argv[1:2] in (["train"], ["sweep"]):
            print("Stopped. Run the same command again to resume; finished work is kept.", file=sys.stderr)
        elif stop.code == 130:
            print("Stopped.", file=sys.stderr)
        raise
    except NloError as error:
        _fail(str(error), 1 if isinstance(error, RunFailedError) else 2)
    except OSError as error:
        _fail(explain(error), 1)


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
