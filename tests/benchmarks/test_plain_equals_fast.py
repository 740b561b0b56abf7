"""The benchmarks' baselines compute what the product computes."""

import pytest
import torch
from harness import demo_lines, gru_decoder
from tiny_models import save_tiny
from torch.testing import assert_close

from benchmarks.speed import plain, pretrained
from benchmarks.speed.timing import TIMES, Row
from nlo_core.corpus.tokenisers import END, START
from nlo_core.decoders.pretrained import PretrainedDecoder, PretrainedShape
from nlo_core.generation.beam import beam_search
from nlo_core.generation.sampling import sample_tokens
from nlo_core.generation.strategy import Strategy
from nlo_core.networks.conditions import UNCONDITIONAL
from nlo_core.networks.wgan import GanShape, Generator
from nlo_core.networks.wgan_step import GanSettings, WganStep
from nlo_core.training.workers import Draws, WorkerGroup


@pytest.fixture
def decoder():
    torch.manual_seed(0)
    decoder = gru_decoder(150, 4, 3, 6, True, max_tokens=6, direct=True, gated=True, vector_scale=0.5).double()
    with torch.no_grad():
        for parameter in decoder.parameters():
            parameter.normal_()
        decoder.output_bias[START] = -1000
    return decoder


@pytest.mark.parametrize("lengths", [[5, 1, 3], [5, 5, 5]])
def test_the_decoders_loss_and_gradient(decoder, lengths):
    batch = torch.randn(3, 4).double(), torch.randint(2, 150, (3, 5)), torch.tensor(lengths)
    fast, slow = decoder.loss(*batch) / sum(lengths), plain.loss(decoder, *batch)
    assert_close(fast, slow)
    assert_close(*(torch.autograd.grad(loss, list(decoder.parameters())) for loss in (fast, slow)))


def test_steps_of_the_gan():
    torch.manual_seed(0)
    settings = GanSettings(hidden=8, layers=3, noise_size=4, batch_size=6, critic_steps=3)
    gan = WganStep(Generator(GanShape(5, 4, 8, 3)), settings, WorkerGroup())
    trainer, before = plain.GanTrainer(gan.generator, gan.critic, settings), gan.critic[0].weight.clone()
    for number in (1, 2, 3):
        real, draws = torch.randn(6, 3, 5), Draws(WorkerGroup(), 6, 0, number)
        gan.step(number, real, UNCONDITIONAL, Draws(WorkerGroup(), 6, 0, number))
        for_critic, mix, for_generator = draws.normal(3, 4), draws.uniform(3, 1), draws.normal(4)
        trainer.step(real, torch.cat([for_critic, for_generator[:, None]], 1), mix)
    assert (gan.critic[0].weight - before).abs().max() > 1e-3
    assert_close(gan.generator.state_dict(), trainer.generator.state_dict())
    # A bias's gradient can be zero, and Adam then turns its rounding into a whole step.
    assert_close(*([layer.weight for layer in critic[::2]] for critic in (gan.critic, trainer.critic)))


@torch.inference_mode()
def test_beam_search(decoder):
    decoder.output_bias[END] += 5
    vectors = torch.randn(60, 4).double()
    found = beam_search(decoder, vectors, 5)
    assert len({len(tokens) for tokens in found}) > 2
    assert found == [plain.beam_search(decoder, vector, 5) for vector in vectors]


@torch.inference_mode()
def test_samples_agree_in_distribution(decoder):
    decoder.output_bias[END] += 4
    vectors = torch.randn(1, 4).double().expand(10_000, -1)
    fast = sample_tokens(decoder, vectors, Strategy(1), torch.rand(10_000, decoder.max_tokens))
    slow = plain.sample(decoder, vectors)
    for position in range(decoder.max_tokens):
        ours, theirs = (
            torch.tensor([[*tokens, *[END] * 6][position] for tokens in samples]).bincount(minlength=150)
            for samples in (fast, slow)
        )
        assert ((ours + theirs) > 20).sum() > 3
        assert ((ours - theirs).abs() <= 4.5 * (ours + theirs).sqrt()).all()


@pytest.mark.parametrize(
    ("value", "target", "at_most", "missed"),
    [(3, 2, False, False), (1, 2, False, True), (3, 2, True, True), (1, 2, True, False), (1, None, False, False)],
)
def test_a_row_says_when_it_misses_its_target(value, target, at_most, missed):
    row = Row("work", "", value, TIMES, target, at_most)
    assert row.missed == ("missed" in str(row)) == missed


def test_a_pretrained_decoders_loss_and_greedy_sentences_are_the_librarys(tmp_path):
    decoder = PretrainedDecoder(save_tiny(tmp_path, "gpt2"), PretrainedShape(8, 4), "--decoder")
    torch.nn.init.normal_(decoder.projection.weight, std=3)
    ids, vectors = decoder.tokeniser.encode(demo_lines(5)), torch.randn(5, 4)
    tokens = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, ids)], batch_first=True, padding_value=END)
    batch = vectors, tokens, torch.tensor([*map(len, ids)])
    fast, slow = decoder.loss(*batch) / batch[2].sum(), pretrained.plain_loss(decoder, *batch)
    assert_close(fast, slow)
    assert_close(*(torch.autograd.grad(loss, decoder.projection.weight) for loss in (fast, slow)))
    with torch.no_grad():
        greedy = decoder.tokeniser.decode(sample_tokens(decoder, vectors, Strategy(), torch.zeros(5, 8)))
    assert greedy == pretrained.plain_generate(decoder, vectors, do_sample=False)
    assert len(set(greedy)) > 1
