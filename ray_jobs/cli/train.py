"""`nlo train` and `nlo evaluate`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from nlo_core.errors import NloError, RunFailedError
from nlo_core.settings.flat import parse_assignments
from ray_jobs.cli import options


def train(
    given: options.Training,
    reading: options.Reading,
    no_ray: Annotated[bool, Option("--no-ray", help="Train in this process. A small run starts sooner.")] = False,
) -> None:
    """Train, score and log a sentence generator.

    The same command again resumes a stopped run, and a changed setting recomputes only what depends on it.
    """
    from nlo_core.terminal import Terminal
    from ray_jobs.cli.request import prepare

    if no_ray:
        if given.address or (given.workers or 1) > 1:
            raise NloError("--no-ray trains in this one process. Leave out --address and --workers, or --no-ray.")
        given = replace(given, address="local")  # whatever RAY_ADDRESS says
    terminal = Terminal()
    plan, sources, destination = prepare(given, reading, terminal)
    folder = destination.folder
    plan = folder.keeping_priors(plan)
    if given.dry_run:
        print(plan.settings.to_yaml())
        for stage in [*plan.training_stages(), plan.evaluation]:
            print(f"# {stage.name}: {'finished' if stage.finished() else 'would run'}")
        if replaced := folder.replaced_parts(plan):
            print(f"# This replaces the model's {', '.join(replaced)}, which needs --overwrite.")
        return
    folder.check_overwrite(plan, given.overwrite)
    from ray_jobs import pipeline
    from ray_jobs.cli.summary import print_results

    with terminal:
        results = pipeline.train(plan, sources, destination, given.overwrite, terminal, use_ray=not no_ray)
    print_results(results)


def evaluate(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder.")],
    assignments: options.Assignments = None,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Score a trained run, rewrite its report, and log it to MLflow.

    Starts no Ray. Scores are reused unless --set changes an evaluation setting.
    """
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.storage.location import Location
    from nlo_core.terminal import Terminal
    from ray_jobs.tracking.store import store_uri

    folder, overrides = RunFolder(Location.parse(run)), parse_assignments(assignments or [])
    plan, tracking = folder.plan(overrides), folder.record().tracking
    for key in overrides:
        if not key.startswith(("evaluation.", "compute.")):
            raise NloError(f"{key} is a training setting. Change it with `nlo train`.")
    plan.check_judges()
    uri = store_uri(tracking_uri, tracking.uri if tracking else None)
    from ray_jobs import pipeline
    from ray_jobs.cli.summary import print_results

    with Terminal() as terminal:
        results = pipeline.evaluate(plan, folder, uri, terminal)
    print_results(results)
    if results.tracking is None:
        raise RunFailedError("The report is written, but the results were not logged to MLflow.")
