import itertools

import pytest
import torch
from harness import make_decoder
from torch.testing import assert_close

from nlo_core.corpus.tokenisers import END, START, SubwordTokeniser
from nlo_core.generation.beam import beam_search
from nlo_core.generation.sampling import draw, sample_tokens
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.settings.run import TokeniserSettings


def test_a_beam_of_one_is_greedy():
    decoder = make_decoder(vocabulary=9, max_tokens=6)
    vectors = torch.randn(200, 4).double()
    greedy = sample_tokens(decoder, vectors, Strategy(), torch.rand(200, 6))
    assert len({len(tokens) for tokens in greedy}) > 2
    assert beam_search(decoder, vectors, 1) == greedy


def test_a_sampled_opening_is_ended_by_beam_search():
    decoder, vectors = make_decoder(vocabulary=4, max_tokens=5), torch.randn(60, 4).double()
    uniform = torch.rand(60, 5)
    sampled = sample_tokens(decoder, vectors, Strategy(1), uniform)
    searched = beam_search(decoder, vectors, 4**3, uniform[:, :2])
    assert [tokens[:2] for tokens in searched] == [tokens[:2] for tokens in sampled]
    assert min(map(len, sampled)) < 2 < max(map(len, sampled))

    def cost(vector, words):
        return decoder.loss(vector[None], torch.tensor([[*words, END]]), torch.tensor([len(words) + 1]))

    ended = [row for row, tokens in enumerate(sampled) if len(tokens) < 5]
    gains = [cost(vectors[row], sampled[row]) - cost(vectors[row], searched[row]) for row in ended]
    assert min(gains) >= 0 < max(gains)


@pytest.mark.parametrize("strategy", [Strategy(1), Strategy(beam=2, opening=2)])
def test_a_batch_that_does_not_fit_is_halved_and_gives_the_same_sentences(monkeypatch, strategy):
    decoder, vectors = make_decoder(vocabulary=9), torch.randn(21, 4).double()
    whole, start = Writer(decoder).write(vectors, strategy, torch.Generator()), decoder.start

    def with_room_for(rows):
        def limited(vectors):
            if len(vectors) > rows:
                raise torch.OutOfMemoryError
            return start(vectors)

        monkeypatch.setattr(decoder, "start", limited)
        return Writer(decoder).write(vectors, strategy, torch.Generator())

    assert with_room_for(3) == whole
    with pytest.raises(torch.OutOfMemoryError):
        with_room_for(0)


def test_a_wide_beam_is_exhaustive_search():
    decoder, vectors = make_decoder(vocabulary=4, max_tokens=4), 2 * torch.randn(40, 4).double()
    decoder.output_bias[END] -= 2
    sentences = [list(words) for length in range(4) for words in itertools.product([0, 2, 3], repeat=length)]

    def cost(vector, words):
        return decoder.loss(vector[None], torch.tensor([[*words, END]]), torch.tensor([len(words) + 1]))

    best = [min(sentences, key=lambda words, vector=vector: cost(vector, words)) for vector in vectors]
    assert len(set(map(tuple, best))) > 2
    assert beam_search(decoder, vectors, 4**4) == best


@pytest.mark.parametrize(
    ("strategy", "weights"),
    [
        (Strategy(1), [0.1, 0, 0.4, 0.2, 0.3]),
        (Strategy(0.5), [0.01, 0, 0.16, 0.04, 0.09]),
        (Strategy(1, top_k=2), [0, 0, 0.4, 0, 0.3]),
        (Strategy(1, top_k=99), [0.1, 0, 0.4, 0.2, 0.3]),
        (Strategy(1, top_p=0.75), [0, 0, 0.4, 0.2, 0.3]),
        (Strategy(1, top_p=0.01), [0, 0, 1, 0, 0]),
        (Strategy(1, top_k=3, top_p=0.75), [0, 0, 0.4, 0, 0.3]),
        (Strategy(0), [0, 0, 1, 0, 0]),
    ],
)
def test_draws_follow_the_distribution(strategy, weights):
    logits = torch.tensor([0.1, 0, 0.4, 0.2, 0.3]).log().repeat(10_000, 1)
    shares = draw(logits, strategy, torch.arange(10_000) / 10_000).bincount(minlength=5) / 10_000
    expected = torch.tensor(weights) / sum(weights)
    assert_close(shares, expected, atol=3e-4, rtol=0)
    assert (shares[expected == 0] == 0).all()


@pytest.mark.parametrize("strategy", [Strategy(0), Strategy(1), Strategy(50), Strategy(beam=3)])
@pytest.mark.parametrize("favourite", ["", " ", "\n", "\r", "\x00"])
def test_a_sample_is_one_non_empty_line_whatever_the_decoder_prefers(strategy, favourite):
    tokeniser = SubwordTokeniser.fit(["a b"], TokeniserSettings(kind="subword", size=256))
    decoder = make_decoder(tokeniser.size).float()
    decoder.tokeniser = tokeniser
    decoder.output_bias[[START, END, *tokeniser.encode([favourite])[0][-2:]]] += 12
    lines = Writer(decoder).write(torch.randn(100, 4), strategy, torch.Generator())
    assert len(lines) == 100
    assert all(line.strip() and line.splitlines() == [line] for line in lines)
