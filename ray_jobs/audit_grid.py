"""An audit's defences as a Ray Tune grid, with one trial for each."""

from collections.abc import Sequence
from typing import Any

import torch
from ray import tune

from nlo_core.errors import RunFailedError, last_line
from nlo_core.evaluation.audit.findings import Findings, defence_row
from nlo_core.evaluation.audit.sample import AuditSample
from nlo_core.search.defences import Defence
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.capacity import RETRIES
from ray_jobs.runner import RayRunner
from ray_jobs.search_request import SearchRequest
from ray_jobs.trials.tuner import tune_environment


def measure_defences(
    request: SearchRequest, sample: AuditSample, defences: Sequence[Defence], runner: RayRunner
) -> list[Findings]:
    """Measure how much the search recovers of the sample once each defence has been applied to its vectors.

    A trial reports figures and no text, because Tune writes what it is told into files of its own.
    """
    layout = runner.capacity.for_actors(1, 0)
    runner.capacity.require(layout)
    by_name = {defence.name: defence for defence in defences}

    def audit(config: dict[str, Any], sample: AuditSample) -> dict[str, Any]:
        torch.set_num_threads(layout.threads)
        model = request.open("cuda" if layout.gpus else "cpu")
        defence = by_name[config["defence"]]
        recovered = list(request.search(model, defence.apply(sample.vectors, request.seed), defence))
        return {"row": defence_row(sample, defence, recovered, request.seed)}

    with scratch_folder() as scratch, tune_environment():
        results = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(audit, sample=sample), tune.PlacementGroupFactory([layout.bundle])
            ),
            param_space={"defence": tune.grid_search(list(by_name))},
            run_config=tune.RunConfig(
                name="audit", storage_path=scratch, verbose=0, failure_config=tune.FailureConfig(max_failures=RETRIES)
            ),
        ).fit()
        if errors := results.errors:
            raise RunFailedError(f"A trial of the audit kept failing, the last time with: {last_line(errors[0])}")
        trials: list[Any] = [results[at] for at in range(len(results))]
        rows = {trial.config["defence"]: trial.metrics["row"] for trial in trials}
    return [rows[name] for name in by_name]
