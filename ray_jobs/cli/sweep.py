"""`nlo sweep`."""

import json
from pathlib import PurePosixPath
from typing import Annotated

from typer import Option

from ray_jobs.cli import options
from tune_spaces import SPACES


def sweep(
    training: options.Training,
    reading: options.Reading,
    space: Annotated[str, Option(metavar="NAME", help=f"{', '.join(SPACES)}, or a YAML file.")],
    trials: Annotated[int | None, Option(metavar="N", help="Default: a grid's size, or else 12.")] = None,
    concurrent: Annotated[int | None, Option(metavar="N", help="Trials at once. Default: all that fit.")] = None,
    gpus_per_trial: Annotated[
        float | None, Option(metavar="X", help="A fraction shares a GPU; over 1, a worker for each.")
    ] = None,
    time_budget: Annotated[
        float | None, Option(metavar="MIN", help="Minutes after which no trial starts or goes on.")
    ] = None,
    min_bleu: Annotated[
        float | None,
        Option(metavar="B", help="The winner's least BLEU. Default: 80% of the starting settings'."),
    ] = None,
    replicates: Annotated[
        int | None, Option(metavar="N", help="Train the best trials again under N new seeds. Default: 3; 0 for none.")
    ] = None,
) -> None:
    """Search for the settings with the best RPPL, and keep their model.

    The same command again resumes a stopped sweep, and more --trials extend it.
    """
    from nlo_core.terminal import Terminal
    from ray_jobs.cli.request import read_options
    from ray_jobs.trials.state import SweepRequest, SweepState, describe
    from tune_spaces.reading import read_space
    from tune_spaces.selection import FINALISTS

    limits = trials, min_bleu, concurrent, gpus_per_trial, time_budget, replicates
    asked, terminal = SweepRequest(PurePosixPath(space).name, read_space(space), *limits), Terminal()
    request, destination = read_options(training, reading)
    state = SweepState.of(request, asked, terminal)
    ended = len(state.journal.trials) - len(state.to_resume())
    if training.dry_run and training.as_json:
        searched, counts = state.space.model_dump(mode="json"), {"ended": ended, "wanted": state.wanted}
        print(json.dumps({"settings": state.plan.settings.flat(), "space": searched, "trials": counts}, indent=2))
        return
    if training.print_settings:
        print(state.plan.settings.to_yaml())
        return
    if training.dry_run:
        for key, values in state.space.choices.items():
            print(f"# {key}: one of {values}")
        for key, span in state.space.spans.items():
            print(f"# {key}: from {span.low:g} to {span.high:g}")
        shared = {stage.key: stage for _, each in state.decoders for stage in state.target.shared_stages(each)}
        for stage in shared.values():
            if stage.name in ("encoder", "vectors"):
                print(f"# {stage.name}: {'finished' if stage.finished() else 'would run'}")
        for settings, each in state.decoders:
            print(f"# decoder {describe(settings)}: {'finished' if each.decoder.finished() else 'would run'}")
        when = f"at steps {state.rungs}" if state.target.has_rungs else "once"
        print(f"# trials: {ended} of {state.wanted} have ended; scored {when}")
        if seeds := state.replicate_seeds():
            print(f"# replicates: up to {FINALISTS + 1} trials are trained again under the seeds {seeds}")
        return
    from ray_jobs.cli.summary import print_json, print_leaderboard, print_results
    from ray_jobs.tracking.job import require_registered
    from ray_jobs.tuning import run_sweep

    job, metrics, logged = run_sweep(state, request, destination, terminal, training.register)
    if training.as_json:
        board = (job.folder.sweep / "leaderboard.json").read_json()
        print_json(metrics, job, logged, leaderboard=board, best=str(job.folder.best))
    else:
        print_leaderboard(state.journal)
        print_results(metrics, job, logged)
        print(f"Sweep:  {job.folder.sweep / 'leaderboard.html'}")
        print(f"Best:   {job.folder.best} (settings, for --config)")
    require_registered(training.register, logged)
