"""`nlo sweep`."""

import json
import math
import time
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated

from typer import Option

from nlo_core.errors import NloError
from ray_jobs.cli import options
from tune_spaces import SPACES


def sweep(
    training: options.Training,
    reading: options.Reading,
    space: Annotated[str, Option(metavar="NAME", help=f"{', '.join(SPACES)}, or a YAML file.")],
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
) -> None:
    """Search for the settings with the best RPPL, and keep their model.

    The same command again resumes a stopped sweep, and more --trials extend it.
    """
    for option, value in (("gpus-per-trial", gpus_per_trial), ("time-budget", time_budget), ("min-bleu", min_bleu)):
        if value is not None and not math.isfinite(value):
            raise NloError(f"--{option} must be a number; got {value}.")
    deadline = None if time_budget is None else time.monotonic() + 60 * time_budget
    from nlo_core.pipeline.driver import drive
    from nlo_core.terminal import Terminal
    from ray_jobs.cli.request import read_options
    from ray_jobs.sweep.state import SweepRequest, SweepState, describe, starting_settings
    from tune_spaces.reading import read_space

    written, terminal = read_space(space), Terminal()
    request, destination = read_options(training, reading)
    plan = request.plan(terminal, starting_settings(request.folder))
    name = PurePosixPath(space).name
    asked = SweepRequest(
        name,
        written.around(plan.settings),
        trials,
        min_bleu,
        concurrent,
        gpus_per_trial,
        deadline,
        request.keeps_stages(),
    )
    state = SweepState(plan, asked, request.folder)
    request.refuse_unused(state.plan, state.used_settings())
    ended = len(state.journal.trials) - len(state.to_resume())
    if training.dry_run and training.as_json:
        searched, counts = asked.space.model_dump(mode="json"), {"ended": ended, "wanted": state.wanted}
        print(json.dumps({"settings": state.plan.settings.flat(), "space": searched, "trials": counts}, indent=2))
        return
    if training.dry_run:
        print(state.plan.settings.to_yaml())
        for key, values in asked.space.choices.items():
            print(f"# {key}: one of {values}")
        for key, span in asked.space.spans.items():
            print(f"# {key}: from {span.low:g} to {span.high:g}")
        for settings, each in state.decoders:
            print(f"# decoder {describe(settings)}: {'finished' if each.decoder.finished() else 'would run'}")
        when = f"at steps {state.rungs}" if state.target.has_rungs else "once"
        print(f"# trials: {ended} of {state.wanted} have ended; scored {when}")
        return
    from ray_jobs.cli.summary import print_json, print_leaderboard, print_results, require_registered
    from ray_jobs.session import on_ray
    from ray_jobs.sweep.job import SweepJob
    from ray_jobs.sweep.logger import SweepTracker

    job = SweepJob(state, request.corpus, training.overwrite, destination)
    tracker = SweepTracker(destination.uri, job, state, terminal, training.register)
    job.log_trial = tracker.log_trial
    with terminal:
        metrics = drive(job, partial(on_ray, destination), terminal, tracker)
    if training.as_json:
        board = (job.folder.sweep / "leaderboard.json").read_json()
        print_json(metrics, job, tracker.logged_run(), leaderboard=board, best=str(job.folder.best))
    else:
        print_leaderboard(state.journal, state.start)
        print_results(metrics, job, tracker.logged_run())
        print(f"Sweep:  {job.folder.sweep / 'leaderboard.html'}")
        print(f"Best:   {job.folder.best} (settings, for --config)")
    require_registered(training.register, tracker.logged_run())
