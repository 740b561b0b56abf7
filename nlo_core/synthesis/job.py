"""From a run folder to a file of synthetic sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from nlo_core.decoding.strategy import Strategy
from nlo_core.errors import NloError
from nlo_core.events import Listener, Started
from nlo_core.model_folder import ModelFolder
from nlo_core.reading.labels import spell
from nlo_core.run_folder import RunFolder
from nlo_core.stages.runner import Runner
from nlo_core.steering import Controls, Steering
from nlo_core.storage import Location
from nlo_core.synthesis.drawing import Label, Order, apportion
from nlo_core.synthesis.evidence import MAX_TRAINING, Row, gather_evidence
from nlo_core.synthesis.saving import saver_for
from nlo_core.synthesis.sieve import Sieve, training_identities

MAX_SENTENCES = 100_000_000


@dataclass(frozen=True)
class Synthesis:
    order: Order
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
        return cls(Order(model, apportion(count, weights), strategy, seed), plan.corpus.folder, out)

    def write(self, runner: Runner, chunks_at_once: int, listener: Listener) -> tuple[dict[str, Any], list[Row]]:
        """Returns what was done, and the first rows. The file appears only once it is whole."""
        listener(Started("Write sentences"))
        sieve, head = Sieve(self.order, training_identities(self.corpus, runner)), list[Row]()

        def chunks() -> Iterator[list[Row]]:
            for chunk in sieve.fill(runner, chunks_at_once, listener):
                rows = [{"text": text} | ({} if label is None else {"label": label}) for text, label, _ in chunk]
                head.extend(rows[: MAX_TRAINING - len(head)])
                yield rows

        with self.out.writing() as stream:
            saver_for(self.out)(stream, ["text", "label"] if self.labelled else ["text"], chunks())
        return {
            "file": str(self.out),
            "sentences": sieve.kept.total(),
            "labels": dict(self.order.quotas) if self.labelled else {},
            "seed": self.order.seed,
            "dropped": {"duplicates": sieve.duplicates, "copies": sieve.copies},
        }, head

    def evidence(self, head: list[Row], listener: Listener) -> dict[str, Any] | None:
        listener(Started("Train classifiers"))
        return gather_evidence(self.corpus, head) if self.labelled else None

    @property
    def labelled(self) -> bool:
        return None not in self.order.quotas
