import re

import pytest
import torch
from harness import make_decoder, train_here, verdicts, write_lines

from nlo_core import OutlineModel
from nlo_core.corpus.tokenisers import END, SubwordTokeniser
from nlo_core.generation.constraints import Constraints
from nlo_core.generation.interpolation import sentences_along
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.networks.decoder import Decoder
from nlo_core.settings.run import TokeniserSettings

TEXT = ['The cats don\'t sing, "well-known" naïve Москва 42nd.', "A catalogue of dogs; the dog's singing."] * 2
WORD = re.compile(r"[^\W\d_]+")


@pytest.fixture
def babbler():
    tokeniser = SubwordTokeniser.fit(TEXT, TokeniserSettings(kind="subword", size=280))
    decoder = make_decoder(tokeniser.size, max_tokens=60).float()
    decoder.tokeniser = tokeniser
    return decoder


@pytest.mark.parametrize("strategy", [Strategy(0), Strategy(2), Strategy(beam=3)])
def test_samples_have_only_the_corpus_words(babbler, strategy):
    def words(decoder):
        lines = Writer(decoder).write(torch.randn(100, 4), strategy, torch.Generator())
        return {word for line in lines for word in WORD.findall(line)[:-1]}  # the last may be cut off

    known = set(WORD.findall(" ".join(TEXT)))
    assert words(babbler) - known
    assert set() < words(Constraints.fit(TEXT, no_loops=True).on(babbler, real_words=True)) <= known


def test_every_sentence_of_the_corpus_can_still_be_written(babbler):
    held = Constraints.fit(TEXT, no_loops=True).on(babbler, real_words=True)
    for ids in babbler.tokeniser.encode(TEXT):
        tokens = torch.tensor([ids])
        assert Decoder.loss(held, torch.randn(1, 4), tokens, torch.tensor([len(ids)])).isfinite()


def test_greedy_decoding_does_not_loop(babbler):
    def looping(decoder):
        from nlo_core.generation.sampling import sample_tokens

        rows = sample_tokens(decoder, torch.randn(100, 4), Strategy(), torch.rand(100, 60))
        grams = [list(zip(row, row[1:], row[2:], row[3:], strict=False)) for row in rows]
        return sum(len(set(each)) < len(each) for each in grams)

    babbler.output_bias[END] -= 50
    assert looping(babbler) > 50
    assert looping(Constraints(no_loops=True).on(babbler, real_words=False)) == 0


def test_a_script_without_spaces_is_not_held_to_its_phrases():
    assert not Constraints.fit(["我喜欢猫", "他喜欢狗", "今天下雨"], no_loops=False).words


def test_steps_are_spent_where_the_text_changes():
    def write(vectors):
        counts = ((vectors[:, 0] - 0.5) * 200).clamp(0, 6).long().tolist()  # all changes lie in 3% of the path
        return [" ".join([*"uvwxyz"[:count], *"abcdef"[count:]]) for count in counts]

    found = sentences_along(write, torch.tensor([[0.0], [1.0]]), 7)
    assert (found[0], found[-1], len(set(found))) == ("a b c d e f", "u v w x y z", 7)
    assert [len(sentences_along(write, torch.tensor([[0.0], [1.0]]), steps)) for steps in (2, 3, 20)] == [2, 3, 20]


def test_a_sentence_that_repeats_a_word_is_decoded_though_samples_never_repeat_one(tmp_path):
    lines = [f"{line.rpartition(' ')[0]} very very good" for line in verdicts(400)]
    changes = {"tokeniser.kind": "word", "decoder.steps": 150, "decoder.learning_rate": 0.02}
    train_here(write_lines(tmp_path / "corpus.txt", lines), tmp_path / "run", changes)
    model = OutlineModel.load(tmp_path / "run")
    assert all(text.endswith("very very good") for text in model.decode(model.encode(lines[:5])))
    assert not any("very very" in text for text in model.sample(20, seed=0))
