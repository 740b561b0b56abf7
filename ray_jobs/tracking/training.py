"""Logging a run to MLflow. All of it can be done again from the run folder, so an outage costs no training."""

import hashlib
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import yaml
from pydantic_core import to_json

from nlo_core.evaluation.report.run import Metrics
from nlo_core.events import Event, Listener, Measured
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder, Tracking
from nlo_core.settings.flat import flatten, nested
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


class Tracker(RunLogger):
    """A listener to a pipeline."""

    def __init__(self, uri: str, folder: RunFolder, plan: Plan, listener: Listener) -> None:
        super().__init__(uri, listener)
        self._folder, self._plan = folder, plan
        self._has_work = not plan.finished()
        # An earlier release hashed only the settings that it had, in its order, which its config.yaml shows.
        written = flatten(yaml.safe_load(folder.config.read_bytes()) or {}) if folder.config.is_file() else {}
        self._stored_identity = self._identity(written)

    def __call__(self, event: Event) -> None:
        if self.run and isinstance(event, Measured):
            with self.surviving_failure("Training goes on without it."):
                self.run.log_curve(event.curve, f"{event.stage}/")

    def finish(self, metrics: Metrics) -> Tracking | None:
        """Returns where the results were logged, if they were."""
        later = shlex.join(
            ["nlo", "evaluate", str(self._folder.root), "--tracking-uri", store.without_password(self.uri)]
        )
        with self.surviving_failure(f"The results are safe; log them later with `{later}`."):
            run = self.run or self.open()
            for stage in self._plan.training_stages():
                run.log_curve(stage.curve(), f"{stage.name}/")
            log_results(run, metrics, self._folder)
            run.end("FINISHED")
        return self._folder.record().tracking if self.run else None

    def open(self) -> MlflowRun:
        settings = self._plan.settings
        identity = self._identity(settings.flat("compute"))
        client, shown = store.open_store(self.uri), store.without_password(self.uri)
        experiment = store.experiment_id(client, self.uri)

        found = []
        if (
            (earlier := self._folder.record().tracking)
            and earlier.uri == shown
            and earlier.identity in (identity, self._stored_identity)
        ):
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

    def _identity(self, keys: Iterable[str]) -> str:
        """A hash of the inputs, and of the settings with these keys."""
        values = self._plan.settings.flat("compute")
        described = to_json(nested({key: values[key] for key in keys if key in values}))
        return hashlib.sha256(self._plan.evaluation.key.encode() + described).hexdigest()[:16]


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
    for file in [*folder.report.children(), folder.config]:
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
