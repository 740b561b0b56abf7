import itertools

import pytest
import torch
from harness import make_decoder
from torch.testing import assert_close

from nlo_core.corpus.tokenisers import END, START
from nlo_core.networks.gru_decoder import GruDecoder
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part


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
def test_a_saved_decoder_comes_back(tmp_path, shape):
    decoder, folder = make_decoder(**shape).float(), Location.parse(tmp_path)
    decoder.save(folder)
    batch = torch.randn(1, 4), torch.tensor([[2, 3, END]])
    assert_close(GruDecoder.load(Part.open(folder), decoder.tokeniser).read(*batch), decoder.read(*batch))


@pytest.mark.parametrize("shape", SHAPES)
def test_stepping_gives_the_training_loss_and_padding_adds_nothing(shape):
    decoder, vectors = make_decoder(**shape), torch.randn(2, 4).double()
    tokens, lengths = torch.tensor([[2, 3, 4, END], [4, END, END, END]]), torch.tensor([4, 2])
    state = decoder.start(vectors)
    previous, total = torch.full((2,), START), 0
    for position, wanted in enumerate(tokens.T):
        logits, state = decoder.step(previous, state)
        total -= (logits.log_softmax(1)[[0, 1], wanted] * (position < lengths)).sum()
        previous = wanted
    assert_close(decoder.loss(vectors, tokens, lengths), total)
