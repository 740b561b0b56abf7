"""Plans and trains one language model on one thread, for the benchmarks that compare losses in a given time."""

import itertools
import time
from pathlib import Path

import torch

from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.events import ignore
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.stages.components import new_objective
from nlo_core.settings.flat import Flat
from nlo_core.storage.location import Location
from nlo_core.training.workers import WorkerGroup

CPU = torch.device("cpu")
_COMMON = {"corpus.personal": "keep", "compute.device": "cpu", "compute.workers": 1, "compute.threads": 1}


def prepared(files: list[str], folder: Path, preset: str, changes: Flat) -> Plan:
    """A plan whose corpus is split and tokenised. Plans that share the folder share that work."""
    corpus, root = Corpus(Source(*files)), Location.parse(folder)
    request = TrainingRequest(
        RunFolder(root / "run"), corpus, preset, assignments=_COMMON | changes, cache=root / "stages"
    )
    plan = request.plan(ignore)
    Builder(LocalRunner(CPU), corpus=corpus).build([plan.corpus, plan.tokens])
    return plan


def train(plan: Plan, name: str, most_steps: int | None = None) -> tuple[float, float]:
    """The CPU's seconds for all of a stage's steps, at the rate of those that were taken, and the loss after those."""
    objective = new_objective(plan.stages[name], WorkerGroup())
    steps, start = most_steps or objective.steps, time.process_time()
    for step, batch in enumerate(itertools.islice(objective.batches(0), steps), 1):
        objective.step(step, batch)
    return (time.process_time() - start) * objective.steps / steps, objective.validate()["valid_loss"]
