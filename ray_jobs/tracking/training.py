"""Logging a run to MLflow. All of it can be done again from the run folder, so an outage costs no training."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from nlo_core.evaluation.report.run import REPORT_FILES, Metrics
from nlo_core.events import Event, Listener, Measured
from nlo_core.pipeline.driver import Tracker
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder, Tracking
from nlo_core.settings.key import digest
from ray_jobs.tracking import store
from ray_jobs.tracking.mlflow_run import MlflowRun, RunLogger

_HEADLINE = ("fppl", "rppl", "copy_rate")
_STUDIES = {
    "labels": ("accuracy", "fppl"),
    "pairs": ("accuracy", "fppl"),
    "interpolation": ("arrives", "fppl"),
    "neighbours": ("median",),
    "perplexity": ("perplexity",),
    "comparison": ("rppl_at_real_fppl", "rppl_at_half_fppl"),
}


class TrainingTracker(RunLogger, Tracker):
    """Logs the settings, the curves as they grow, and the results of one training job."""

    def __init__(self, uri: str, folder: RunFolder, plan: Plan, listener: Listener) -> None:
        super().__init__(uri, listener)
        self._folder, self._plan = folder, plan
        self._has_work = not plan.finished()

    def __call__(self, event: Event) -> None:
        if self.run and isinstance(event, Measured):
            with self.surviving_failure("Training goes on without it."):
                self.run.log_curve(event.curve, f"{event.stage}/")

    def finish(self, metrics: Metrics) -> None:
        later = shlex.join(
            ["nlo", "evaluate", str(self._folder.root), "--tracking-uri", store.without_password(self.uri)]
        )
        with self.surviving_failure(f"The results are safe; log them later with `{later}`."):
            run = self.run or self.open()
            for stage in self._plan.training_stages():
                run.log_curve(stage.curve(), f"{stage.name}/")
            log_results(run, metrics, self._folder)
            run.end("FINISHED")

    def logged_run(self) -> Tracking | None:
        """Where the results were logged, if they were."""
        return self._folder.record().tracking if self.run else None

    def open(self) -> MlflowRun:
        settings = self._plan.settings
        identity = digest([self._plan.evaluation.key, settings.flat("compute")])
        client, shown = store.open_store(self.uri), store.without_password(self.uri)
        experiment = store.experiment_id(client, self.uri)

        found = []
        if (earlier := self._folder.record().tracking) and earlier.uri == shown and earlier.identity == identity:
            found = list(client.search_runs([experiment], f"attributes.run_id = '{earlier.run_id}'"))
        # Stages that are made again can come out differently, so they do not go into a finished run.
        if not found or (found[0].info.status == "FINISHED" and self._has_work):
            tags = run_tags(self._folder, self._plan)
            found = [client.create_run(experiment, run_name=self._folder.root.name, tags=tags)]
        run = self.run = MlflowRun(client, found[0].info.run_id)
        self._folder.update(tracking=Tracking(uri=shown, run_id=run.id, identity=identity))
        run.log_settings(settings.flat())
        run.client.update_run(run.id, "RUNNING")
        return run


def run_tags(folder: RunFolder, plan: Plan) -> dict[str, str]:
    return {"nlo.folder": str(folder.root), "nlo.corpus": ", ".join(plan.survey.names)[:1000]}


def log_results(run: MlflowRun, metrics: Metrics, folder: RunFolder, step: int = 0) -> None:
    scores = {"step": step, "reconstruction_bleu": metrics["reconstruction_bleu"]}
    for row in metrics["rows"]:
        name = _row_name(row)
        scores |= {f"{name}/{key}": row[key] for key in _HEADLINE}
        if name == "outlines/T_1.0":
            scores |= {key: row[key] for key in _HEADLINE}
        if row.get("frechet") is not None:
            scores[f"{name}/frechet"] = row["frechet"]
    scores |= {f"against/{point}": found["ratio"] for point, found in metrics["comparison"]["against"].items()}
    if outside := dict.fromkeys(row["system"] for row in metrics["rows"] if row["outside_data"]):
        run.client.set_tag(run.id, "nlo.outside_data", ", ".join(outside))
    run.log_curve([scores | dict(_study_scores(metrics))])
    run.log_table("scores.json", metrics["rows"])
    run.log_table("samples.json", metrics["samples"])
    for file in [*(folder.report / name for name in REPORT_FILES), folder.config]:
        run.log_file(file)


def _study_scores(metrics: Metrics) -> Iterator[tuple[str, float]]:
    for study, keys in _STUDIES.items():
        for row in metrics[study]["rows"] if study in metrics else []:
            yield from ((f"{study}/{_row_name(row)}/{key}", row[key]) for key in keys if row.get(key) is not None)
    for row in metrics["shifts"]["rows"] if "shifts" in metrics else []:
        yield from ((f"shifts/{row['shift']}/{key}", row[key]) for key in ("flips", "words_kept"))
    if "candidates" in metrics:
        yield "candidates/bleu", metrics["candidates"]["bleu"]
    if "codes" in metrics:
        yield "codes/accuracy", metrics["codes"]["accuracy"]


def _row_name(row: Mapping[str, Any]) -> str:
    names = [row[key] for key in ("system", "method", "decoding") if row.get(key, "none") != "none"]
    return "/".join(names).replace("=", "_")
