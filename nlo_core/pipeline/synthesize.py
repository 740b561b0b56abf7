"""From a run folder to a file of synthetic sentences."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from nlo_core.corpus.personal.output_filter import NO_FILTER, OutputFilter
from nlo_core.corpus.reading.labels import spell
from nlo_core.corpus.shards import sample_texts
from nlo_core.encoders.kind import Encoder
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import NloError
from nlo_core.events import Advanced, Listener, Notice, Started
from nlo_core.generation.stored_filter import stored_filter
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.synthesis.deduplicator import Deduplicator
from nlo_core.generation.synthesis.drawing import (
    FEW,
    LINES_A_PROMPT,
    Chunk,
    ChunkSampler,
    Label,
    LabelCheck,
    Sentence,
    SynthesisRequest,
    apportion,
)
from nlo_core.generation.synthesis.evidence import MAX_TRAINING, Row, gather_evidence
from nlo_core.generation.synthesis.examples import OwnRows
from nlo_core.generation.synthesis.layout import RowLayout
from nlo_core.generation.synthesis.nearness import nearness
from nlo_core.generation.synthesis.prompting import DEFAULT_WRITER, knows_language, load_tokeniser
from nlo_core.generation.synthesis.saving import saver_for
from nlo_core.kernels.devices import pick_device
from nlo_core.networks.conditions import Controls, Steering
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import Runner
from nlo_core.settings.seeds import random_stream
from nlo_core.storage import migrate
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder

MAX_SENTENCES = 100_000_000
_LEAST_CHUNK, _MOST_CHUNK, _MOST_ROUND = 256, 4096, 2**20
AUTO, DECODER = "auto", "decoder"
_SMALL_CORPUS = 2000
"""A decoder that has learnt from no more sentences than this writes mostly broken ones."""
_LANGUAGE_SAMPLE = 500
_DECODER_TEMPERATURE, _WRITER_TEMPERATURE = 0.85, 1.0


@dataclass(frozen=True)
class Amount:
    """`count` sentences in all, or else as many as bring each label's rows up to `top_up`."""

    count: int | None = None
    top_up: int | None = None

    def __post_init__(self) -> None:
        if (self.count is None) == (self.top_up is None):
            raise NloError("Give -n N for that many sentences, or --top-up N to bring every label up to N.")
        if not 1 <= (number := self.count or self.top_up or 0) <= MAX_SENTENCES:
            raise NloError(f"The number of sentences must be from 1 to {MAX_SENTENCES:,}; got {number}.")


@dataclass(frozen=True)
class Synthesis:
    model: ModelFolder
    plan: Plan
    amount: Amount
    labels: Sequence[str]
    """The labels to write, in equal shares. With none, every label has its share of the training text."""
    strategy: Strategy
    seed: int
    out: Location
    checks_labels: bool = True
    writer: str | None = None
    """The language model that writes the rows, or `None` for the model's own decoder."""
    keep_personal: bool = False

    @classmethod
    def of(
        cls,
        run: Location,
        amount: Amount,
        labels: Sequence[str],
        temperature: float | None,
        seed: int,
        out: Location,
        checks_labels: bool = True,
        writer: str = AUTO,
        keep_personal: bool = False,
    ) -> Self:
        saver_for(out)
        model = ModelFolder.open(run)
        if (plan := RunFolder(run).plan_with_text()) is None:
            raise NloError(
                f"{run} lacks the training text, so copies of it cannot be left out. Give the run folder with its "
                "stages, which repeating its `nlo train` command makes again. `nlo sample` needs only the model."
            )
        if plan.survey.paired:
            raise NloError("This model writes for a given sentence. Use `nlo sample --given`.")
        if amount.top_up and not plan.survey.labelled:
            raise NloError("--top-up is for a model with labels. Train with --label-column, or use -n.")
        if (amount.top_up or 0) * len(labels or plan.survey.labels) > MAX_SENTENCES:
            raise NloError(f"--top-up {amount.top_up:,} comes to more than the limit of {MAX_SENTENCES:,} sentences.")
        asked = [spell(label) for label in labels]
        Controls(tuple(plan.survey.labels) if plan.survey.labelled else ()).check(Steering(asked), "outlines")
        chosen = _choose_writer(writer, plan)
        usual = _WRITER_TEMPERATURE if chosen else _DECODER_TEMPERATURE
        strategy = Strategy.of(temperature, None, None, None, default_temperature=usual)
        return cls(model, plan, amount, asked, strategy, seed, out, checks_labels, chosen, keep_personal)

    def write(self, runner: Runner, chunks_at_once: int, listener: Listener) -> tuple[dict[str, Any], list[Row]]:
        """Returns what was done, and the first rows. The file appears only once it is whole."""
        if self.writer:
            listener(Notice(f"Writing with {self.writer}. --writer decoder is far faster, and less fluent."))
        listener(Started("Write sentences"))
        plan, labelled, head = self.plan, self.plan.survey.labelled, list[Row]()
        rows = min(plan.survey.sentences, plan.settings.corpus.limit or plan.survey.sentences)
        own = OwnRows.of(plan.corpus.folder, plan.vectors.folder, rows, len(plan.survey.labels), runner.map)
        quotas, known = self._quotas(own), {None, *own.examples.labels}
        output_filter = self._output_filter()
        unseen = {label: quota for label, quota in quotas.items() if label not in known}  # all their rows are held out
        if unseen and self.amount.count:
            raise NloError(f"The label {next(iter(unseen))!r} has no training row: all of its rows are held out.")
        quotas = {label: quota for label, quota in quotas.items() if label in known}
        check = None
        if labelled and self.checks_labels and len(known) > 2:
            check = LabelCheck(own.examples, self._has_hub_encoder)
        few: set[Label] = {label for label, count in own.counts.items() if count < FEW}
        request = SynthesisRequest(
            self.model, self.strategy, self.seed, own.examples, few, check, output_filter, self.writer
        )
        layout = RowLayout.of(plan.survey)
        deduplicator = Deduplicator(quotas, own.wordings, exact=self.amount.count is not None)

        def chunks() -> Iterator[list[dict[str, Any]]]:
            for chunk in _draw(request, deduplicator, runner, chunks_at_once, listener):
                rows = [{"text": each.text} | ({} if each.label is None else {"label": each.label}) for each in chunk]
                head.extend(rows[: MAX_TRAINING - len(head)])
                yield [layout.row(each.text, each.label) for each in chunk]

        def as_typed(counts: dict[Label, int]) -> dict[str, int]:
            return {str(layout.labels.get(label or "", label)): count for label, count in counts.items()}

        with self.out.writing() as stream:
            saver_for(self.out)(stream, layout.example, chunks())
        return {
            "file": str(self.out),
            "sentences": deduplicator.kept.total(),
            "labels": as_typed({label: deduplicator.kept[label] for label in quotas}) if labelled else {},
            "seed": self.seed,
            "writer": self.writer or DECODER,
            "dropped": deduplicator.dropped,
            "short": as_typed(dict(deduplicator.short) | unseen),
            "replaced": migrate.replaced_values(plan.corpus.summary()),
            "nearness": nearness(plan.corpus.folder, [row["text"] for row in head]),
        }, head

    def evidence(self, head: list[Row], encoder: Encoder | None, listener: Listener) -> dict[str, Any] | None:
        """The second classifier is over `encoder`, or else over the model's own if that is a pretrained one."""
        if not self.plan.survey.labelled:
            return None
        listener(Started("Train classifiers"))
        if encoder is None and self._has_hub_encoder:
            encoder = load_encoder(self.model.part("encoder"), pick_device("auto"))
        return gather_evidence(self.plan.corpus.folder, head, encoder.encode if encoder else None)

    def _output_filter(self) -> OutputFilter:
        """A pretrained writer has learnt other text than the corpus, so any number that it writes may be a real one."""
        if not self.writer:
            return stored_filter(self.model, self.keep_personal)
        return NO_FILTER if self.keep_personal else self.plan.trained_run().report_filter

    @property
    def _has_hub_encoder(self) -> bool:
        return self.plan.spec.encoder.can_fine_tune

    def _quotas(self, own: OwnRows) -> dict[Label, int]:
        if top := self.amount.top_up:
            return {
                label: top - own.counts[label]
                for label in self.labels or self.plan.survey.labels
                if top > own.counts[label]
            }
        weights: dict[Label, float] = dict.fromkeys(self.labels, 1) or self.plan.corpus.summary()["labels"] or {None: 1}
        return apportion(self.amount.count or 0, weights)


def _choose_writer(asked: str, plan: Plan) -> str | None:
    """By default, a language model writes for a small labelled corpus in its language, if the encoder is the hub's."""
    if asked == AUTO:
        suits = plan.survey.labelled and plan.survey.sentences <= _SMALL_CORPUS and plan.spec.encoder.can_fine_tune
        if suits and knows_language(DEFAULT_WRITER, sample_texts(plan.corpus.folder, "train", _LANGUAGE_SAMPLE)):
            return DEFAULT_WRITER
        return None
    if asked == DECODER:
        return None
    if not plan.survey.labelled:
        raise NloError("--writer continues each label's examples, and this model has no labels. Leave it out.")
    load_tokeniser(asked)
    return asked


class _SetUp:
    """Builds the sampler once in this process, however many groups of chunks a runner is given."""

    def __init__(self, request: SynthesisRequest) -> None:
        self._request = request
        self._sampler: ChunkSampler | None = None

    def __call__(self, device: torch.device) -> ChunkSampler:
        self._sampler = self._sampler or ChunkSampler(self._request, device)
        return self._sampler


def _draw(
    request: SynthesisRequest, deduplicator: Deduplicator, runner: Runner, chunks_at_once: int, listener: Listener
) -> Iterator[list[Sentence]]:
    """The sentences that are kept, in rounds. They are the same for any runner and any `chunks_at_once`."""
    set_up, numbers = _SetUp(request), itertools.count()
    while wanted := deduplicator.wanted():
        shares = apportion(min(_MOST_ROUND, max(_LEAST_CHUNK, sum(wanted.values()))), wanted)
        labels = np.repeat(np.array(list(shares), object), list(shares.values()))
        if request.writer:  # a chunk holds one label, so that its lines share a prompt
            runs = np.split(labels, np.cumsum(list(shares.values()))[:-1])
            pieces = [piece for run in runs for piece in np.array_split(run, math.ceil(len(run) / LINES_A_PROMPT))]
        else:
            mixed = random_stream(request.seed, "labels", next(numbers)).permutation(labels)
            pieces = np.array_split(mixed, math.ceil(len(labels) / _MOST_CHUNK))
        chunks = [Chunk(next(numbers), piece.tolist()) for piece in pieces]
        for start in range(0, len(chunks), chunks_at_once):
            listener(Advanced(deduplicator.kept.total(), sum(deduplicator.quotas.values())))
            yield from map(deduplicator.keep_new, runner.map_with(set_up, chunks[start : start + chunks_at_once]))
