"""Evaluating: a table of systems and decodings, all scored on the reference with one sample count, and the studies."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from nlo_core.baselines import BASELINES
from nlo_core.config import LANGUAGE_MODELS
from nlo_core.corpus import demo
from nlo_core.corpus.shards import sample_column, vector_matrix, write_shard
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.encoders import load_encoder
from nlo_core.metrics.bleu import bleu
from nlo_core.metrics.overlap import Hashes, copy_rates, union
from nlo_core.metrics.scorer import Scores
from nlo_core.parts import Part
from nlo_core.priors.gaussian import Gaussian
from nlo_core.seeds import derive_seed
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.searching import search_training
from nlo_core.stages.stage import Summary
from nlo_core.storage import Location
from nlo_core.studies.bench import SHOWN, Bench, shuffled, texts
from nlo_core.studies.candidates import study_candidates
from nlo_core.studies.codes import study_codes
from nlo_core.studies.labels import study_labels
from nlo_core.studies.neighbours import describe_neighbours, pose_queries
from nlo_core.studies.pairs import pair_systems, study_pairs
from nlo_core.studies.paths import study_paths
from nlo_core.studies.perplexity import study_perplexity
from nlo_core.studies.shifts import study_shifts
from nlo_core.transform import Transform


@dataclass(frozen=True)
class Row:
    system: str
    strategy: Strategy | None = None

    @property
    def decoding(self) -> str:
        return self.strategy.label if self.strategy else "none"

    def file(self, plan: Plan) -> Location:
        return plan.evaluation.folder / "samples" / f"{self.system}-{self.decoding.replace('=', '')}.parquet"


def generators(plan: Plan) -> list[str]:
    """The systems that write with nothing given."""
    return [
        "outlines",
        *list(plan.priors)[1:],
        *(name for name, system in BASELINES.items() if name in plan.baselines and not system.needs_given),
    ]


def rows(plan: Plan) -> list[Row]:
    settings, greedy = plan.settings.evaluation, Strategy()
    sampled = [Strategy(temperature) for temperature in sorted(set(settings.temperatures))]
    searched = [Strategy(beam=settings.beam), greedy] if settings.beam else [greedy]
    # A language model has only one likeliest sentence.
    curves = [Row(name, how) for name in generators(plan) for how in searched * (name not in LANGUAGE_MODELS) + sampled]
    # Greedy decoding shows a prior's faults most plainly, and T=1 is the paper's comparison.
    controls = [Row(system, how) for system in ("real_vectors", "gaussian") for how in (greedy, Strategy(1.0))]
    return [Row("real"), *curves, *controls]


def reconstruct(plan: Plan, writer: Writer, split: str, device: torch.device) -> Summary:
    """Greedy BLEU on a held-out split, with some examples."""
    count = plan.settings.evaluation.reconstructions
    originals = shuffled(texts(plan, split, count))
    if plan.external:
        stored = vector_matrix(sample_column(plan.vectors.folder, split, "vector", count, seed=0))
        vectors = torch.from_numpy(stored[shuffled(list(range(len(stored))))])
    else:
        vectors = torch.from_numpy(load_encoder(plan.encoder.part, device).encode(originals))
    outputs = writer.write(Transform.load(plan.transform.part)(vectors), Strategy(), torch.Generator())
    return {
        "bleu": bleu(outputs, originals),
        "sentences": len(originals),
        "examples": list(zip(originals[:SHOWN], outputs, strict=False)),
    }


def build_evaluation(plan: Plan, runner: Runner) -> Summary:
    # The real-text row is drawn from the training split, and every row must have as many samples.
    count = min(plan.settings.evaluation.samples, plan.corpus.summary()["sentences"]["train"])
    table, studies = rows(plan), _studies(plan, count)
    pairs = [partial(study_pairs, system) for system in pair_systems(plan)] if plan.survey.paired else []
    questions: list[Callable[[Bench], Any]] = [partial(_score_row, row, count) for row in table]
    likelihoods = [partial(study_perplexity, name) for name in LANGUAGE_MODELS if name in plan.baselines]
    questions += [*pairs, *likelihoods, *studies.values()]
    answers = iter(runner.map_with(partial(Bench, plan), questions))
    scored, judged = [next(answers) for _ in table], [next(answers) for _ in pairs]
    perplexities = [row for _ in likelihoods if (row := next(answers))]
    found = dict(zip(studies, answers, strict=True))

    queries = found.pop("queries", [])
    mean = Gaussian.load(Part.open(plan.gaussian.part), torch.device("cpu")).mean
    centre = Transform.load(plan.transform.part).undo(mean).numpy()
    vectors = np.concatenate([np.empty((0, len(centre))), *(group.vectors for group in queries)])
    copied, nearest = search_training(plan, union(hashes.copyable() for _, hashes in scored), vectors, centre, runner)
    found["neighbours"] = queries and {"rows": describe_neighbours(queries, nearest)}
    found["pairs"] = judged and {"judge": plan.settings.evaluation.judge, "rows": judged}
    found["perplexity"] = perplexities and {"rows": perplexities}
    reconstruction = found.pop("reconstruction")
    return {
        "protocol": reconstruction.pop("protocol"),
        "reconstruction": reconstruction,
        "rows": [scores | copy_rates(hashes, copied) for scores, hashes in scored],
        "studies": {name: study for name, study in found.items() if study},
    }


def _studies(plan: Plan, count: int) -> dict[str, Callable[[Bench], Any]]:
    settings, labelled, encodes = plan.settings, plan.survey.labelled and not plan.survey.paired, not plan.external
    wanted: dict[str, tuple[object, Callable[[Bench], Any]]] = {
        "labels": (labelled, study_labels),
        "shifts": (labelled and encodes and settings.evaluation.shifts, study_shifts),
        "candidates": (encodes and settings.evaluation.candidates > 1, study_candidates),
        "codes": (settings.gan.codes and settings.prior == "wgan", study_codes),
        "interpolation": (encodes and settings.evaluation.interpolations, study_paths),
        "queries": (encodes and settings.evaluation.neighbours, partial(pose_queries, generators(plan))),
        "reconstruction": (True, partial(_reconstruction, count)),
    }
    return {name: study for name, (applies, study) in wanted.items() if applies}


def _reconstruction(count: int, bench: Bench) -> Summary:
    measured = reconstruct(bench.plan, bench.outlines.writer, "reference", bench.device)
    return measured | {"protocol": bench.scorer.protocol(count) | {"frechet_encoder": bench.settings.frechet_encoder}}


def _score_row(row: Row, count: int, bench: Bench) -> tuple[Scores, Hashes]:
    samples = _samples(row, count, bench)
    write_shard(row.file(bench.plan), pa.table({"text": samples}))
    words = bench.scorer.words(samples)
    hashes = Hashes.of(words)
    scores = {"system": row.system, "decoding": row.decoding} | bench.scorer.score(words, hashes)
    scores["frechet"] = bench.yardstick.distance(samples)
    if bench.plan.survey.synthetic:
        scores["grammatical"] = sum(demo.parse(sample) is not None for sample in samples) / len(samples)
    return scores | {"examples": samples[:SHOWN]}, hashes


def _samples(row: Row, count: int, bench: Bench) -> list[str]:
    if row.strategy is None:
        return shuffled(texts(bench.plan, "train", count))
    if row.system == "real_vectors":
        vectors = vector_matrix(sample_column(bench.plan.vectors.folder, "train", "vector", count, bench.seed))
        outlines = bench.outlines.transform(torch.from_numpy(vectors))
        generator = torch.Generator().manual_seed(derive_seed(bench.seed, "tokens"))
        outlines = bench.outlines.prior.blur(outlines, generator)
        return shuffled(bench.outlines.writer.write(outlines, row.strategy, generator))
    return bench.system(row.system).sample(count, row.strategy, bench.seed)
