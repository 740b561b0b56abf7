"""What a network's training shows at each validation besides its losses: its speed, and a few sentences."""

from dataclasses import dataclass
from functools import cached_property

import torch

from nlo_core.corpus.personal.output_filter import OutputFilter, corpus_filter
from nlo_core.events import Listener, Validated
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.kernels.products import peak_operations_a_second
from nlo_core.networks.decoder import TrainsDecoder
from nlo_core.pipeline.stage import Stage
from nlo_core.training.loop import Objective, Throughput
from nlo_core.training.workers import WorkerGroup

_SAMPLES = 4


@dataclass(frozen=True)
class Monitor:
    """Sends the event `Validated`. The leading worker's training loop calls it after each validation."""

    stage: Stage
    objective: Objective
    workers: WorkerGroup
    listener: Listener

    def __call__(self, step: int, throughput: Throughput) -> None:
        speed, samples = {"steps_per_second": throughput.steps / throughput.seconds}, []
        if throughput.tokens:
            speed["tokens_per_second"] = throughput.tokens / throughput.seconds
        if isinstance(self.objective, TrainsDecoder):
            operations = self.objective.decoder.operations_a_token(throughput.tokens / throughput.sentences)
            peak = self.workers.size * peak_operations_a_second(self.workers.device, torch.get_num_threads())
            speed["share_of_peak"] = speed["tokens_per_second"] * operations / peak
            samples = self._samples(self.objective)
        self.listener(Validated(self.stage.name, step, speed, samples))

    def _samples(self, objective: TrainsDecoder) -> list[str]:
        """Held-out vectors decoded greedily, or a language model's samples. Each validation has the same draws."""
        if self._filter is None:
            return []
        vectors = objective.example_vectors(_SAMPLES)
        strategy = Strategy(temperature=0 if vectors.shape[1] else 1)
        texts = Writer(objective.decoder).write(vectors, strategy, torch.Generator().manual_seed(0))
        return self._filter.redacted(texts)

    @cached_property
    def _filter(self) -> OutputFilter | None:
        """The filter for personal values, or `None` if the run should have one and its stored corpus has none."""
        corpus = self.stage.ancestors["corpus"]
        usable = corpus.part_name or self.stage.settings.corpus.personal == "keep"
        return corpus_filter(corpus.folder) if usable else None
