"""`nlo sweep`."""

import math
import time
from pathlib import PurePosixPath
from typing import Annotated

from typer import Option

from nlo_core.errors import NloError
from ray_jobs.cli import options


def sweep(
    corpus: options.Corpora,
    out: options.Out,
    space: Annotated[
        str,
        Option(metavar="NAME", help="noise, gan, joint, encoder, gmm, flow, a language model's name, or a YAML file."),
    ],
    trials: Annotated[
        int | None, Option(metavar="N", min=1, max=10_000, help="Default: a grid's size, or else 12.")
    ] = None,
    concurrent: Annotated[int | None, Option(metavar="N", min=1, help="Trials at once. Default: all that fit.")] = None,
    gpus_per_trial: Annotated[
        float | None, Option(metavar="X", min=0, help="A fraction shares a GPU; over 1, a worker for each.")
    ] = None,
    time_budget: Annotated[
        float | None, Option(metavar="MIN", min=0, help="Minutes after which no trial starts or goes on.")
    ] = None,
    min_bleu: Annotated[
        float | None,
        Option(metavar="B", min=0, max=100, help="The winner's least BLEU. Default: 80% of the starting settings'."),
    ] = None,
    preset: options.Preset = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    workers: options.Workers = None,
    encoder: options.Encoder = None,
    vectors: options.Vectors = None,
    vector_column: options.VectorColumn = None,
    systems: options.Systems = None,
    prior: options.Priors = None,
    valid: options.Valid = None,
    reference: options.Reference = None,
    column: options.Column = None,
    label_column: options.LabelColumn = None,
    given_column: options.GivenColumn = None,
    prose: options.Prose = False,
    encoding: options.Encoding = "utf-8",
    overwrite: options.Overwrite = False,
    seed: options.TrainingSeed = None,
    limit: options.Limit = None,
    dry_run: options.DryRun = False,
    cache: options.Cache = None,
    address: options.Address = None,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Search for the settings with the best RPPL, and keep their model.

    The same command again resumes a stopped sweep, and more --trials extend it.
    """
    from ray_jobs.cli.request import Request

    request = Request.of(locals())
    for option, value in (("gpus-per-trial", gpus_per_trial), ("time-budget", time_budget), ("min-bleu", min_bleu)):
        if value is not None and not math.isfinite(value):
            raise NloError(f"--{option} must be a number; got {value}.")
    deadline = None if time_budget is None else time.monotonic() + 60 * time_budget
    from nlo_core import presets
    from ray_jobs.sweep.study import Brief, Study, describe
    from ray_jobs.terminal import Terminal
    from tune_spaces import read_space

    written, terminal = read_space(space), Terminal()
    plan, sources, destination = request.prepare(terminal)
    name = PurePosixPath(space).name
    brief = Brief(name, written.around(plan.settings), trials, min_bleu, concurrent, gpus_per_trial, deadline)
    study = Study(plan, brief, destination.folder)
    if dry_run:
        print(presets.to_yaml(study.plan.settings))
        for key, values in brief.space.choices.items():
            print(f"# {key}: one of {values}")
        for key, span in brief.space.spans.items():
            print(f"# {key}: from {span.low:g} to {span.high:g}")
        for settings, each in study.decoders:
            print(f"# decoder {describe(settings)}: {'finished' if each.decoder.finished() else 'would run'}")
        ended = len(study.journal.trials) - len(study.to_resume())
        when = f"at steps {study.rungs}" if study.subject.has_rungs else "once"
        print(f"# trials: {ended} of {study.wanted} have ended; scored {when}")
        return
    study.check_overwrite(overwrite)
    from ray_jobs.cli.summary import print_leaderboard, print_results
    from ray_jobs.sweep import job

    with terminal:
        journal, results = job.sweep(plan, sources, brief, destination, overwrite, terminal)
    print_leaderboard(journal)
    print_results(results)
    print(f"Sweep:  {results.folder.sweep / 'leaderboard.html'}")
    print(f"Best:   {results.folder.best} (settings, for --config)")
