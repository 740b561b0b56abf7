import pytest
import torch
from harness import demo_lines, gru_decoder
from torch.testing import assert_close

from nlo_core import OutlineModel
from nlo_core.corpus.tokenisers import END
from nlo_core.generation.interpolation import ascent
from nlo_core.generation.sampling import sample_tokens
from nlo_core.generation.strategy import Strategy
from nlo_core.training.workers import seeded_weights

FIRST, SECOND = demo_lines(2)
SENTENCES = [[2, 3, 4, END], [5, 6, END], [7, 2, 5, 3, END], [4, END]]


@pytest.fixture(scope="module")
def memoriser():
    """A decoder that has learned `SENTENCES` from the corners of a simplex."""
    with seeded_weights(0, "memoriser"):
        decoder = gru_decoder(8, 4, 8, 16, False, 6)
    tokens = torch.tensor([sentence + [END] * (5 - len(sentence)) for sentence in SENTENCES])
    optimiser = torch.optim.Adam(decoder.parameters(), 0.02)
    for _ in range(60):
        optimiser.zero_grad()
        decoder.loss(torch.eye(4), tokens, torch.tensor([*map(len, SENTENCES)])).backward()
        optimiser.step()
    return decoder.requires_grad_(False)


def test_gradient_ascent_goes_from_one_sentence_to_the_other(memoriser):
    def written(vectors):
        rows = sample_tokens(memoriser, vectors, Strategy(), torch.zeros(4, 6))
        return [[*row, END] for row in rows]

    targets = SENTENCES[1:] + SENTENCES[:1]
    # The far end gives only the step size, so one in a wrong place shows that the gradient alone finds the way.
    paths = ascent(memoriser, torch.eye(4), 2 * torch.eye(4), targets, points=5)
    assert (written(paths[:, 0]), written(paths[:, -1])) == (SENTENCES, targets)
    alone = ascent(memoriser, torch.eye(4)[2:3], 2 * torch.eye(4)[2:3], targets[2:3], points=5)
    assert_close(alone[0], paths[2], atol=1e-4, rtol=0)


def test_a_line_joins_the_two_reconstructions(trained, nlo):
    model = OutlineModel.load(trained)
    first, second = model.encode([FIRST, SECOND])
    lines = nlo("interpolate", trained, FIRST, SECOND, "--method", "linear", "--steps", 3).ok().lines
    assert lines == model.decode([first, (first + second) / 2, second])


def test_a_sentence_joined_to_itself_stays(trained):
    model = OutlineModel.load(trained)
    assert model.interpolate(FIRST, FIRST, steps=4) == model.decode(model.encode([FIRST])) * 4


def test_a_line_in_the_noise_joins_two_samples(trained, nlo):
    lines = nlo("interpolate", trained, "--seed", 3, "--steps", 5).ok().lines
    assert len(lines) == 5
    assert lines[::4] == OutlineModel.load(trained).sample(2, temperature=0, seed=3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([FIRST], "needs two sentences"),
        ([FIRST, " "], "neither of them empty"),
        ([FIRST, SECOND, "--method", "noise"], "takes no sentences"),
        (["--method", "slerp"], "noise, linear or gradient"),
        (["--steps", 1], "from 2 to 1,000"),
        ([FIRST, SECOND * 30], "Shorten it"),
        ([FIRST, SECOND, "--code", 0], "only the noise method"),
    ],
)
def test_a_bad_path_gets_one_message(trained, nlo, options, words):
    nlo("interpolate", trained, *options).refused(words)
