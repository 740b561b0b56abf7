import itertools

import pytest
import torch
from torch.testing import assert_close

from nlo_core.config import TokeniserSettings
from nlo_core.corpus.tokenisers import END, START, SubwordTokeniser
from nlo_core.decoding.beam import beam_search
from nlo_core.decoding.network import Decoder, DecoderShape
from nlo_core.decoding.sampling import draw, sample_tokens
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.parts import Part
from nlo_core.storage import Location


def make_decoder(vocabulary=5, hidden=6, tied=False, **more):
    torch.manual_seed(0)
    decoder = Decoder(DecoderShape(vocabulary, 4, 3, hidden, tied, max_tokens=8, **more)).double().requires_grad_(False)
    for parameter in decoder.parameters():
        parameter.normal_()
    return decoder


def test_the_papers_decoder_equals_its_gate_equations():
    decoder, vector, tokens = make_decoder(hidden=None), torch.randn(4).double(), [3, 2, 4, END]
    gru = decoder.gru
    (w_r, w_z, w_n), (c_r, c_z, c_n) = gru.weight_ih_l0[:, :3].chunk(3), gru.weight_ih_l0[:, 3:].chunk(3)
    (u_r, u_z, u_n), (b_r, b_z, b_n), (d_r, d_z, d_n) = (
        tensor.chunk(3) for tensor in (gru.weight_hh_l0, gru.bias_ih_l0, gru.bias_hh_l0)
    )
    h, expected = vector, 0
    for previous, token in itertools.pairwise([START, *tokens]):
        x = decoder.embedding.weight[previous]
        r = torch.sigmoid(w_r @ x + c_r @ vector + b_r + u_r @ h + d_r)
        z = torch.sigmoid(w_z @ x + c_z @ vector + b_z + u_z @ h + d_z)
        n = torch.tanh(w_n @ x + c_n @ vector + b_n + r * (u_n @ h + d_n))
        h = (1 - z) * n + z * h
        expected -= (decoder.output.weight @ h + decoder.output_bias).log_softmax(0)[token]
    assert_close(decoder.loss(vector[None], torch.tensor([tokens]), torch.tensor([4])), expected)


SHAPES = [
    {"hidden": None},
    {"tied": True, "direct": True},
    {"hidden": None, "vector_scale": 0.5},
    {"tied": True, "direct": True, "gated": True, "vector_scale": 0.25},
    {"direct": True, "gated": True},
]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_saved_decoder_comes_back_in_the_lowest_version_that_holds_it(tmp_path, shape):
    decoder, folder = make_decoder(**shape).float(), Location.parse(tmp_path)
    decoder.save(folder)
    assert Part.open(folder).version == (1 if shape == {"hidden": None} else 2)
    batch = torch.randn(1, 4), torch.tensor([[2, 3, END]])
    assert_close(Decoder.load(folder).read(*batch), decoder.read(*batch))


@pytest.mark.parametrize("shape", SHAPES)
def test_stepping_gives_the_training_loss_and_padding_adds_nothing(shape):
    decoder, vectors = make_decoder(**shape), torch.randn(2, 4).double()
    tokens, lengths = torch.tensor([[2, 3, 4, END], [4, END, END, END]]), torch.tensor([4, 2])
    state, gates = decoder.begin(vectors)
    previous, total = torch.full((2,), START), 0
    for position, wanted in enumerate(tokens.T):
        logits, state = decoder.step(previous, state, gates)
        total -= (logits.log_softmax(1)[[0, 1], wanted] * (position < lengths)).sum()
        previous = wanted
    assert_close(decoder.loss(vectors, tokens, lengths), total)


def test_a_beam_of_one_is_greedy():
    decoder = make_decoder(vocabulary=9)
    start = decoder.begin(torch.randn(200, 4).double())
    greedy = sample_tokens(decoder.step, *start, Strategy(), torch.rand(200, 6))
    assert len({len(tokens) for tokens in greedy}) > 2
    assert beam_search(decoder.step, *start, 1, 6) == greedy


def test_a_wide_beam_is_exhaustive_search():
    decoder, vectors = make_decoder(vocabulary=4), 2 * torch.randn(40, 4).double()
    decoder.output_bias[END] -= 2
    sentences = [list(words) for length in range(4) for words in itertools.product([0, 2, 3], repeat=length)]

    def cost(vector, words):
        return decoder.loss(vector[None], torch.tensor([[*words, END]]), torch.tensor([len(words) + 1]))

    best = [min(sentences, key=lambda words, vector=vector: cost(vector, words)) for vector in vectors]
    assert len(set(map(tuple, best))) > 2
    assert beam_search(decoder.step, *decoder.begin(vectors), 4**4, 4) == best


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
    decoder.output_bias[[START, END, *tokeniser.encode([favourite])[0][-2:]]] += 12
    lines = Writer(decoder, tokeniser, torch.device("cpu")).write(torch.randn(100, 4), strategy, torch.Generator())
    assert len(lines) == 100
    assert all(line.strip() and line.splitlines() == [line] for line in lines)
