"""`nlo train` and `nlo evaluate`."""

from typing import Annotated

from typer import Argument

from nlo_core.errors import NloError, RunFailedError
from ray_jobs.cli import options


def train(
    corpus: options.Corpora,
    out: options.Out,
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
    """Train, score and log a sentence generator.

    The same command again resumes a stopped run, and a changed setting recomputes only what depends on it.
    """
    from nlo_core import presets
    from ray_jobs.cli.request import Request
    from ray_jobs.terminal import Terminal

    request, terminal = Request.of(locals()), Terminal()
    plan, sources, destination = request.prepare(terminal)
    folder = destination.folder
    plan = folder.keeping_priors(plan)
    if dry_run:
        print(presets.to_yaml(plan.settings))
        for stage in [*plan.training_stages(), plan.evaluation]:
            print(f"# {stage.name}: {'finished' if stage.finished() else 'would run'}")
        if replaced := folder.replaced_parts(plan):
            print(f"# This replaces the model's {', '.join(replaced)}, which needs --overwrite.")
        return
    folder.check_overwrite(plan, overwrite)
    from ray_jobs import pipeline
    from ray_jobs.cli.summary import print_results

    with terminal:
        results = pipeline.train(plan, sources, destination, overwrite, terminal)
    print_results(results)


def evaluate(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder.")],
    assignments: options.Assignments = None,
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Score a trained run, rewrite its report, and log it to MLflow.

    Starts no Ray. Scores are reused unless --set changes an evaluation setting.
    """
    from nlo_core import presets
    from nlo_core.run_folder import RunFolder
    from nlo_core.storage import Location
    from ray_jobs.store import store_uri
    from ray_jobs.terminal import Terminal

    folder, overrides = RunFolder(Location.parse(run)), presets.parse_assignments(assignments or [])
    plan, tracking = folder.plan(overrides), folder.record().tracking
    for key in overrides:
        if not key.startswith(("evaluation.", "compute.")):
            raise NloError(f"{key} is a training setting. Change it with `nlo train`.")
    plan.check_judge()
    uri = store_uri(tracking_uri, tracking.uri if tracking else None)
    from ray_jobs import pipeline
    from ray_jobs.cli.summary import print_results

    with Terminal() as terminal:
        results = pipeline.evaluate(plan, folder, uri, terminal)
    print_results(results)
    if results.tracking is None:
        raise RunFailedError("The report is written, but the results were not logged to MLflow.")
