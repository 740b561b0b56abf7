"""Links to MLflow's table of runs. Left to itself, that table shows neither a score nor a setting."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nlo_core.settings.key import digest
from ray_jobs.tracking.mlflow_run import PARENT

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

CORPUS_DIGEST = "nlo.corpus_digest"
_OF_RUNS = "rppl", "fppl", "copy_rate", "reconstruction_bleu"
_OF_TRIALS = "valid_rppl", "place", "mean_rppl", "valid_fppl", "valid_mauve", "reconstruction_bleu"
_MOST_SETTINGS, _MOST_RUNS = 12, 100


def runs_page(client: "MlflowClient", experiment: str, run_id: str | None) -> str:
    """Store a view of the runs, ordered by RPPL, and return the part of its address that follows the server's.

    It lists the run's trials or replicates; or, if it has none, the runs on its corpus; or, with no run, all runs.
    Its first chart has their settings against RPPL.
    """

    def search(query: str) -> "list[Run]":
        return list(client.search_runs([experiment], query, max_results=_MOST_RUNS))

    query, scores = "", list(_OF_RUNS)
    for run in search(f"attributes.run_id = '{run_id}'") if run_id else []:
        tags = run.data.tags
        if "nlo.sweep" in tags or "nlo.seeds" in tags:
            query, scores = f"tags.`{PARENT}` = '{run_id}'", list(_OF_TRIALS if "nlo.sweep" in tags else _OF_RUNS)
        elif CORPUS_DIGEST in tags:
            query = f"tags.`{CORPUS_DIGEST}` = '{tags[CORPUS_DIGEST]}'"
    runs = search(query)
    columns = [f"metrics.`{name}`" for name in scores if any(name in run.data.metrics for run in runs)]
    settings = _differing(runs)[:_MOST_SETTINGS]
    columns += [f"params.`{name}`" for name in settings]
    chart = {"uuid": "settings", "type": "PARALLEL", "selectedParams": settings, "selectedMetrics": scores[:1]}
    view = {
        "searchFilter": query,
        "orderByKey": f"metrics.`{scores[0]}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnOrder": ["attributes.`Run Name`", "attributes.`Created`", *columns],
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,  # or the sections are sorted by name, and this one comes last
        "compareRunSections": [{"uuid": "nlo", "name": "Settings against RPPL", "display": True}],
        "compareRunCharts": [chart | {"metricSectionId": "nlo", "showAllRuns": True}],
    }
    # An address cannot name columns. The UI's own Share button stores a view in such a tag.
    key = f"nlo-{digest(query)}"
    client.set_experiment_tag(experiment, f"mlflow.sharedViewState.{key}", json.dumps(view))
    return f"#/experiments/{experiment}/runs?workflowType=machine_learning&viewStateShareKey={key}"


def _differing(runs: "Sequence[Run]") -> list[str]:
    """The parameters that have several values among the runs, those that vary most first."""
    values: dict[str, set[str]] = {}
    for run in runs:
        for name, value in run.data.params.items():
            values.setdefault(name, set()).add(value)
    return sorted((name for name in values if len(values[name]) > 1), key=lambda name: (-len(values[name]), name))
