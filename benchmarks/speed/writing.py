"""Sampling, beam search, and scoring what was written."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.speed import plain
from benchmarks.speed.timing import TIMES, Row, race
from benchmarks.speed.workload import Workload
from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import protocol_words
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.errors import NloError
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import load_prior
from nlo_core.generation.writer import Writer
from nlo_core.metrics import language_model
from nlo_core.metrics.scorer import ORDER

_SAMPLES, _SEARCHES, _BEAM = 20_000, 1000, 5
_PLAIN_BATCH, _PLAIN_BATCHES, _PLAIN_GPU_SEARCHES = 500, 4, 50
_ROUTES: tuple[language_model.Route, ...] = ("builtin", "builtin+kenlm", "lmplz+kenlm")


def sampling(workload: Workload) -> Iterator[Row]:
    """The baseline's batches are all alike, so a few of them give its rate."""
    decoder, tokeniser = workload.decoder(), load_tokeniser(workload.plan.tokens.part)
    prior, writer = (
        load_prior(workload.plan.prior.part, workload.device),
        Writer(decoder),
    )
    generator = torch.Generator().manual_seed(0)

    def ours() -> float:
        return len(writer.sample(prior, _SAMPLES, Strategy(1), seed=0))

    def baseline() -> float:
        outlines = (prior.sample(_PLAIN_BATCH, generator) for _ in range(_PLAIN_BATCHES))
        return sum(len(tokeniser.decode(plain.sample(decoder, vectors))) for vectors in outlines)

    fast, slow = race(ours, baseline, rounds=3, warm_up=workload.device.type == "cuda")
    measured = f"{fast:,.0f} against {slow:,.0f} sentences/s"
    yield Row(f"sampling {_SAMPLES:,} at T=1", measured, fast / slow, TIMES, 10)


def beam(workload: Workload) -> Iterator[Row]:
    decoder, tokeniser = workload.decoder(), load_tokeniser(workload.plan.tokens.part)
    vectors = load_prior(workload.plan.prior.part, workload.device).sample(_SEARCHES, torch.Generator().manual_seed(0))
    writer, singly = Writer(decoder), vectors[: _PLAIN_GPU_SEARCHES if vectors.is_cuda else None]

    def ours() -> float:
        return len(writer.write(vectors, Strategy(beam=_BEAM), torch.Generator()))

    def baseline() -> float:
        return len(tokeniser.decode([plain.beam_search(decoder, vector, _BEAM) for vector in singly]))

    fast, slow = race(ours, baseline, rounds=3, warm_up=False)
    measured = f"{fast:,.0f} against {slow:,.0f} sentences/s"
    yield Row(f"beam search of {_SEARCHES:,}, width {_BEAM}", measured, fast / slow, TIMES, 5)


def scoring(workload: Workload) -> Iterator[Row]:
    if "lmplz+kenlm" not in language_model.available_routes():
        raise NloError("The scoring row needs KenLM and lmplz: run `make lmplz`.")
    plan = workload.plan
    writer = Writer(workload.decoder())
    written = writer.sample(load_prior(plan.prior.part, workload.device), _SAMPLES, Strategy(1), seed=0)
    held_out = sample_texts(plan.corpus.folder, "reference", plan.settings.evaluation.max_reference)
    samples, reference = ([protocol_words(line, tokenized=False) for line in lines] for lines in (written, held_out))
    vocab_pad = len({word for words in reference for word in words}) + 3

    def rppl(route: language_model.Route) -> float:
        language_model.perplexity(language_model.fit(samples, ORDER, vocab_pad, route), reference)
        return 1

    tables, loaded, theirs = race(*(partial(rppl, route) for route in _ROUTES), rounds=5)
    for name, fast in (("built-in", tables), ("built-in, queried by KenLM", loaded)):
        measured = f"{1 / fast:.2f} against {1 / theirs:.2f} s for `lmplz` and KenLM"
        yield Row(f"RPPL of {_SAMPLES:,}, {name}", measured, fast / theirs, TIMES, 1)
