import hashlib
import random

import pytest

from nlo_core.corpus import demo
from nlo_core.corpus.text import split_words


def test_the_parser_gives_every_sentence_its_label():
    rows = list(demo.corpus(1500))
    assert [demo.parse(text) for text, _ in rows] == [label for _, label in rows]
    assert len({word for text, _ in rows for word in split_words(text)}) > 400


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("The baker loves a lamp.", "The baker love a lamp."),
        ("These children hate an oven.", "This children hate an oven."),
        ("The baker loves an old lamp.", "The baker loves a old lamp."),
        ("The baker loves a lamp.", "The baker loves an lamp."),
        ("The bakers who fix a lamp love the door.", "The bakers who fix a lamp loves the door."),
        ("The lamps that a baker fixes are ugly.", "The lamps that a baker fixes is ugly."),
        ("Does the baker love a lamp?", "Do the baker love a lamp?"),
        ("The bakers love the cups because they are fine.", "The bakers love the cups because it is fine."),
        ("The bakers love the cups because they are fine.", "The bakers love the cups because they are ugly."),
        ("Every Monday, the baker loves a lamp.", "Every Monday, the baker loves a lamp"),
        ("The baker loves a lamp.", ""),
    ],
)
def test_minimal_pairs(right, wrong):
    assert demo.parse(right) in demo.LABELS
    assert demo.parse(wrong) is None


def test_shuffled_words_do_not_parse():
    rng = random.Random(0)
    sentences = [split_words(text) for text, _ in demo.corpus(300)]
    assert sum(demo.parse(" ".join(rng.sample(words, len(words)))) is not None for words in sentences) <= 2


def test_the_corpus_is_the_one_that_stored_demo_runs_are_keyed_by():
    assert hashlib.sha256(repr(list(demo.corpus(20_000, 0))).encode()).hexdigest()[:16] == "148e2c8396c150e1"
