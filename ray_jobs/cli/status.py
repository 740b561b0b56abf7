"""`nlo status`."""

import json
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nlo_core.events import TrialChanged, describe_count, describe_losses, describe_seconds
from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table

if TYPE_CHECKING:
    from nlo_core.pipeline.progress import Progress
    from nlo_core.storage.location import Location


def status(run: options.RunFolder, as_json: options.Json = False) -> None:
    """Show each stage's progress and losses, a sweep's trials, who holds the run, and its last error."""
    from nlo_core.pipeline.progress import LOCK_FILE, read_progress
    from nlo_core.storage.lease import living_holder
    from nlo_core.storage.location import Location

    root = Location.parse(run)
    holder = living_holder(root / LOCK_FILE)
    progress = read_progress(root) or _from_stages(root, running=holder is not None)
    if progress.state == "running" and holder is None:
        holder = living_holder(root / LOCK_FILE)  # a command may have begun since the first look
        if holder is None:
            progress.end("killed")
    if as_json:
        print(json.dumps({"run": str(root), "holder": holder} | progress.model_dump(), indent=2))
        return
    age = f", as of {describe_seconds(max(0, time.time() - progress.updated))} ago" * bool(progress.updated)
    print(f"{root}: {progress.state}{age}")
    table = [["stage", "state", "progress", "took", "left", "losses"]]
    for stage in progress.stages:
        count = "" if stage.total is None else describe_count(stage.done, stage.total)
        times = describe_seconds(stage.seconds), describe_seconds(stage.seconds_left)
        table.append([stage.name, stage.state, count, *times, describe_losses(stage.losses)])
    print_table(table, text_columns=2)
    if progress.trials:
        print()
        _print_trials(progress.trials)
    print(f"Held by: {'process {pid} on {host}'.format(**holder) if holder else 'nobody'}")
    for title, text in (
        ("Ray job", progress.ray_job),
        ("Last warning", progress.warning),
        ("Last error", progress.error),
    ):
        if text:
            print(f"{title}: {text}")


def _print_trials(trials: Sequence[TrialChanged]) -> None:
    keys = list(trials[0].settings)
    table = [["trial", "state", *keys, "RPPL"]]
    for trial in trials:
        score = "" if trial.rppl is None else f"{trial.rppl:.2f}"
        table.append([str(trial.number), trial.state, *(str(trial.settings[key]) for key in keys), score])
    print_table(table, text_columns=2)


def _from_stages(root: "Location", running: bool) -> "Progress":
    """What the stages' folders tell of a run that has no record of its progress."""
    from nlo_core.pipeline.plan import progress_of  # which imports torch
    from nlo_core.pipeline.progress import Progress
    from nlo_core.pipeline.run_folder import RunFolder

    plan = RunFolder(root).plan({})
    return Progress(
        state="running" if running else "finished" if plan.finished() else "stopped", stages=progress_of(plan.stages)
    )
