"""An audit's defences as a Ray Tune grid, with one trial for each."""

import os
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from ray import tune

from nlo_core.errors import RunFailedError, last_line
from nlo_core.search.defences import Defence
from nlo_core.search.search import Recovered
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.capacity import RETRIES
from ray_jobs.runner import RayRunner
from ray_jobs.searcher import Searcher, SearchRequest
from ray_jobs.sweep.tuner import ENVIRONMENT


def search_under_each(
    request: SearchRequest, vectors: np.ndarray, defences: Sequence[Defence], runner: RayRunner
) -> list[list[Recovered]]:
    """What the search recovers of `vectors` once each defence has been applied to them."""
    os.environ.update(ENVIRONMENT)
    layout = runner.capacity.for_actors(1, 0)
    runner.capacity.require(layout)
    by_name = {defence.name: defence for defence in defences}

    def audit(config: dict[str, Any], vectors: np.ndarray) -> dict[str, Any]:
        torch.set_num_threads(layout.threads)
        searcher, defence = Searcher(request, "cuda" if layout.gpus else "cpu"), by_name[config["defence"]]
        return {"found": [asdict(each) for each in searcher.search(defence.apply(vectors, request.seed), defence)]}

    with scratch_folder() as scratch, open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        results = tune.Tuner(
            tune.with_resources(
                tune.with_parameters(audit, vectors=vectors), tune.PlacementGroupFactory([layout.bundle])
            ),
            param_space={"defence": tune.grid_search(list(by_name))},
            run_config=tune.RunConfig(
                name="audit", storage_path=scratch, verbose=0, failure_config=tune.FailureConfig(max_failures=RETRIES)
            ),
        ).fit()
        if errors := results.errors:
            raise RunFailedError(f"A trial of the audit kept failing, the last time with: {last_line(errors[0])}")
        trials: list[Any] = [results[at] for at in range(len(results))]
        found = {trial.config["defence"]: trial.metrics["found"] for trial in trials}
    return [[Recovered(**row) for row in found[name]] for name in by_name]
