"""The table of scores: each system and decoding, scored on the reference with one sample count."""

import itertools
from dataclasses import dataclass

import pyarrow as pa
import torch

from nlo_core.corpus import demo
from nlo_core.corpus.personal.output_filter import Samples
from nlo_core.corpus.shards import sample_column, sample_texts, vector_matrix, write_shard
from nlo_core.evaluation.context import SHOWN, EvaluationContext, shuffled
from nlo_core.evaluation.remembering import REMEMBERING, remembering_control
from nlo_core.evaluation.trained_run import default_beam_of, generators_of, language_models_of
from nlo_core.generation.strategy import Strategy
from nlo_core.metrics.overlap import Hashes
from nlo_core.metrics.scorer import Scores
from nlo_core.settings.run import Settings
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location


@dataclass(frozen=True)
class Row:
    system: str
    strategy: Strategy | None = None
    noise: float | None = None
    """The noise on the prior's vectors, if it is not the model's own."""

    @property
    def decoding(self) -> str:
        label = self.strategy.label if self.strategy else "none"
        return label if self.noise is None else f"{label} noise={self.noise:g}"


def default_row(settings: Settings) -> Row | None:
    """The row of the model's default decoding, if that is a beam search and not the default temperature."""
    beam = default_beam_of(settings)
    return Row("outlines", Strategy(beam=beam.width), beam.noise) if beam else None


def table_rows(run: Settings) -> list[Row]:
    generators, language_models = generators_of(run), language_models_of(run)
    settings, greedy = run.evaluation, Strategy()
    sampled = [Strategy(temperature) for temperature in sorted(set(settings.temperatures))]
    searched = [Strategy(beam=settings.beam), greedy] if settings.beam else [greedy]
    # A language model has only one likeliest sentence.
    curves = [Row(name, how) for name in generators for how in searched * (name not in language_models) + sampled]
    if beam := settings.beam:
        radii = sorted({round(share * run.decoder.noise, 3) for share in settings.noises})
        curves += [Row("outlines", Strategy(beam=beam), radius) for radius in radii]
        options = itertools.product(sorted(set(settings.length_rewards)), sorted(set(settings.openings)))
        opened = [Strategy(beam=beam, opening=tokens, length_reward=reward) for reward, tokens in options]
        curves += [Row(name, how) for name in language_models for how in opened]
    if (usual := default_row(run)) and usual not in curves:
        curves.append(usual)
    curves.sort(key=lambda row: (generators.index(row.system), row.noise or 0))
    # Greedy decoding shows a prior's faults most plainly, and T=1 is the paper's comparison.
    controls = [Row(system, how) for system in ("real_vectors", "gaussian") for how in (greedy, Strategy(1.0))]
    return [Row("real"), *curves, *controls, Row(REMEMBERING, greedy)]


def samples_file(system: str, decoding: str) -> str:
    return f"{system}-{decoding.replace('=', '').replace(' ', '-')}.parquet"


def score_row(row: Row, count: int, folder: Location, context: EvaluationContext) -> tuple[Scores, Hashes]:
    """Sample and score one row of the report, and save its samples in `folder`."""
    samples, refused, first_copy_rate = _samples(row, count, context)
    write_shard(folder / samples_file(row.system, row.decoding), pa.table({"text": samples}))
    words = context.scorer.words(samples)
    hashes = Hashes.of(words)
    scores = {"system": row.system, "decoding": row.decoding} | context.scorer.score(words, hashes)
    scores["frechet"] = context.frechet_scorer.distance(samples)
    if context.mauve_scorer:
        scores["mauve"] = context.mauve_scorer.score(samples)
    if first_copy_rate is not None:
        scores["copies_redrawn"] = first_copy_rate
    if context.run.survey.synthetic:
        scores["grammatical"] = sum(demo.parse(sample) is not None for sample in samples) / len(samples)
    examples = [samples[at] for at in context.rows_to_show(samples)] if row.strategy is None else samples[:SHOWN]
    return scores | {"refused": refused / count, "examples": examples}, hashes


def _samples(row: Row, count: int, context: EvaluationContext) -> Samples:
    """Real text is scored as it is, with a count of the sentences that the filter would refuse."""
    if row.strategy is None:
        sentences = shuffled(sample_texts(context.run.corpus, "train", count))
        return Samples(sentences, context.outlines.filter.passes(sentences).count(False))
    if row.system == REMEMBERING:
        return _redacted(remembering_control(count, context), context)
    if row.system == "real_vectors":
        vectors = vector_matrix(sample_column(context.run.vectors, "train", "vector", count, context.seed))
        outlines = context.outlines.transform(torch.from_numpy(vectors))
        generator = torch.Generator().manual_seed(derive_seed(context.seed, "tokens"))
        outlines = context.outlines.prior.add_noise(outlines, generator)
        return _redacted(shuffled(context.outlines.sampler.write(outlines, row.strategy, generator)), context)
    system = context.system(row.system) if row.noise is None else context.outlines.with_noise(row.noise)
    return system.filtered(count, row.strategy, context.seed)


def _redacted(lines: list[str], context: EvaluationContext) -> Samples:
    """A control decodes given vectors, so a refused line cannot be drawn again."""
    redacted = context.outlines.filter.redacted(lines)
    return Samples(redacted, sum(map(str.__ne__, lines, redacted)))
