"""Evaluating: a table of systems and decodings, all scored on the reference with one sample count."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import torch

from nlo_core.config import EvaluationSettings
from nlo_core.corpus import demo
from nlo_core.corpus.shards import sample_column, vector_matrix, write_shard
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.encoders import load_encoder
from nlo_core.metrics.bleu import bleu
from nlo_core.metrics.overlap import Hashes, copy_rates, union
from nlo_core.metrics.scorer import Scorer, Scores
from nlo_core.priors import load_prior
from nlo_core.seeds import derive_seed, random_stream
from nlo_core.stages.copying import find_copied
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Summary
from nlo_core.storage import Location
from nlo_core.transform import Transform

_SHOWN = 10


@dataclass(frozen=True)
class Row:
    system: str
    strategy: Strategy | None = None

    @property
    def decoding(self) -> str:
        return self.strategy.label if self.strategy else "none"

    def file(self, plan: Plan) -> Location:
        return plan.evaluation.folder / "samples" / f"{self.system}-{self.decoding.replace('=', '')}.parquet"


def rows(settings: EvaluationSettings) -> list[Row]:
    greedy = Strategy()
    sampled = [Strategy(temperature) for temperature in sorted(set(settings.temperatures))]
    searched = [Strategy(beam=settings.beam)] if settings.beam else []
    # Greedy decoding shows a prior's faults most plainly, and T=1 is the paper's comparison.
    controls = [Row(system, how) for system in ("real_vectors", "gaussian") for how in (greedy, Strategy(1.0))]
    return [Row("real"), *(Row("outlines", how) for how in (*searched, greedy, *sampled)), *controls]


def texts(plan: Plan, split: str, count: int) -> list[str]:
    """A sample that is the same for every seed, so that runs on one corpus are scored against the same text."""
    return list(sample_column(plan.corpus.folder, split, "text", count, seed=0).to_pylist())


def reconstruct(plan: Plan, writer: Writer, split: str, device: torch.device) -> Summary:
    """Greedy BLEU on a held-out split, with some examples."""
    originals = _shuffled(texts(plan, split, plan.settings.evaluation.reconstructions))
    vectors = torch.from_numpy(load_encoder(plan.encoder.part, device).encode(originals))
    outputs = writer.write(Transform.load(plan.transform.part)(vectors), Strategy(), torch.Generator())
    return {
        "bleu": bleu(outputs, originals),
        "sentences": len(originals),
        "examples": list(zip(originals[:_SHOWN], outputs, strict=False)),
    }


class RowScorer:
    """Writes a row's samples and scores them. Given `None`, it measures reconstruction instead."""

    def __init__(self, plan: Plan, count: int, device: torch.device) -> None:
        self._plan, self._count, self._device = plan, count, device
        self._writer = Writer.load(plan.decoder.part, plan.tokens.part, device)
        self._scorer = Scorer(texts(plan, "reference", plan.settings.evaluation.max_reference))

    def __call__(self, row: Row | None) -> tuple[Scores, Hashes | None]:
        if row is None:
            measured = reconstruct(self._plan, self._writer, "reference", self._device)
            return measured | {"protocol": self._scorer.protocol(self._count)}, None
        samples = self._samples(row)
        write_shard(row.file(self._plan), pa.table({"text": samples}))
        words = self._scorer.words(samples)
        hashes = Hashes.of(words)
        scores = {"system": row.system, "decoding": row.decoding} | self._scorer.score(words, hashes)
        if self._plan.survey.synthetic:
            scores["grammatical"] = sum(demo.parse(sample) is not None for sample in samples) / len(samples)
        return scores | {"examples": samples[:_SHOWN]}, hashes

    def _samples(self, row: Row) -> list[str]:
        plan, seed = self._plan, self._plan.settings.seed
        if row.strategy is None:
            return _shuffled(texts(plan, "train", self._count))
        if row.system == "real_vectors":
            vectors = vector_matrix(sample_column(plan.vectors.folder, "train", "vector", self._count, seed))
            outlines = Transform.load(plan.transform.part)(torch.from_numpy(vectors))
            generator = torch.Generator().manual_seed(derive_seed(seed, "tokens"))
            return _shuffled(self._writer.write(outlines, row.strategy, generator))
        prior = load_prior((plan.gan if row.system == "outlines" else plan.gaussian).part, self._device)
        return self._writer.sample(prior, self._count, row.strategy, seed)


def build_evaluation(plan: Plan, runner: Runner) -> Summary:
    # The real-text row is drawn from the training split, and every row must have as many samples.
    count = min(plan.settings.evaluation.samples, plan.corpus.summary()["sentences"]["train"])
    *results, (reconstruction, _) = runner.map_with(
        partial(RowScorer, plan, count), [*rows(plan.settings.evaluation), None]
    )
    scored = [(scores, hashes) for scores, hashes in results if hashes is not None]
    copied = find_copied(plan, union(hashes.copyable() for _, hashes in scored), runner)
    return {
        "protocol": reconstruction.pop("protocol"),
        "reconstruction": reconstruction,
        "rows": [scores | copy_rates(hashes, copied) for scores, hashes in scored],
    }


def _shuffled(sentences: list[str]) -> list[str]:
    """So that the first few, which are shown, do not all come from the start of the corpus."""
    return [sentences[index] for index in random_stream(0, "shown").permutation(len(sentences))]
