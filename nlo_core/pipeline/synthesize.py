"""From a run folder to a file of synthetic sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from nlo_core.corpus.reading.labels import spell
from nlo_core.errors import NloError
from nlo_core.events import Advanced, Listener, Started
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.synthesis.deduplicator import Deduplicator, training_identities
from nlo_core.generation.synthesis.drawing import ChunkSampler, Label, Sentence, SynthesisRequest, apportion
from nlo_core.generation.synthesis.evidence import MAX_TRAINING, Row, gather_evidence
from nlo_core.generation.synthesis.saving import saver_for
from nlo_core.networks.conditions import Controls, Steering
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import Runner
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder

MAX_SENTENCES = 100_000_000


@dataclass(frozen=True)
class Synthesis:
    request: SynthesisRequest
    corpus: Location
    out: Location

    @classmethod
    def of(cls, run: Location, count: int, labels: Sequence[str], strategy: Strategy, seed: int, out: Location) -> Self:
        """`labels` get equal shares. With none, every label has its share of the training text."""
        saver_for(out)
        if not 1 <= count <= MAX_SENTENCES:
            raise NloError(f"The number of sentences must be from 1 to {MAX_SENTENCES:,}; got {count}.")
        model = ModelFolder.open(run)
        plan = RunFolder(run).plan({}) if (run / "run.json").is_file() else None
        if plan is None or not plan.corpus.intact():
            raise NloError(
                f"{run} lacks the training text, so copies of it cannot be left out. Give the run folder with its "
                "stages, which repeating its `nlo train` command makes again. `nlo sample` needs only the model."
            )
        if plan.survey.paired:
            raise NloError("This model writes for a given sentence. Use `nlo sample --given`.")
        counts: dict[Label, float] = plan.corpus.summary()["labels"]
        asked = [spell(label) for label in labels]
        Controls(tuple(filter(None, counts))).check(Steering(asked), "outlines")
        weights: dict[Label, float] = dict.fromkeys(asked, 1) or counts or {None: 1}
        return cls(SynthesisRequest(model, apportion(count, weights), strategy, seed), plan.corpus.folder, out)

    def write(self, runner: Runner, chunks_at_once: int, listener: Listener) -> tuple[dict[str, Any], list[Row]]:
        """Returns what was done, and the first rows. The file appears only once it is whole."""
        listener(Started("Write sentences"))
        deduplicator, head = Deduplicator(self.request, training_identities(self.corpus, runner.map)), list[Row]()

        def chunks() -> Iterator[list[Row]]:
            for chunk in self._draw(deduplicator, runner, chunks_at_once, listener):
                rows = [{"text": text} | ({} if label is None else {"label": label}) for text, label, _ in chunk]
                head.extend(rows[: MAX_TRAINING - len(head)])
                yield rows

        with self.out.writing() as stream:
            saver_for(self.out)(stream, ["text", "label"] if self.labelled else ["text"], chunks())
        return {
            "file": str(self.out),
            "sentences": deduplicator.kept.total(),
            "labels": dict(self.request.quotas) if self.labelled else {},
            "seed": self.request.seed,
            "dropped": {"duplicates": deduplicator.duplicates, "copies": deduplicator.copies},
        }, head

    def evidence(self, head: list[Row], listener: Listener) -> dict[str, Any] | None:
        listener(Started("Train classifiers"))
        return gather_evidence(self.corpus, head) if self.labelled else None

    @property
    def labelled(self) -> bool:
        return None not in self.request.quotas

    def _draw(
        self, deduplicator: Deduplicator, runner: Runner, chunks_at_once: int, listener: Listener
    ) -> Iterator[list[Sentence]]:
        """The new sentences of each chunk. They are the same for any runner and any `chunks_at_once`."""
        request, drawn = self.request, 0
        while missing := request.count - deduplicator.kept.total():
            listener(Advanced(deduplicator.kept.total(), request.count))
            kept_a_chunk = max(1, deduplicator.kept.total() / drawn) if drawn else request.chunk_size
            numbers = range(drawn, drawn + min(chunks_at_once, math.ceil(1.2 * missing / kept_a_chunk)))
            yield from map(deduplicator.keep_new, runner.map_with(partial(ChunkSampler, request), numbers))
            drawn = numbers.stop
