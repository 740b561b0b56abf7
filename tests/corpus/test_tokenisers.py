import pytest
from harness import demo_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.corpus.text import clean
from nlo_core.corpus.tokenisers import END, START, TOKENISERS, SubwordTokeniser, WordTokeniser, load_tokeniser
from nlo_core.settings.run import TokeniserSettings
from nlo_core.storage.location import Location

SUBWORDS = SubwordTokeniser.fit(demo_lines(300), TokeniserSettings(kind="subword", size=500))


@given(st.text(st.characters(exclude_characters="\ufffd", codec="utf-8")).map(clean).filter(bool) | st.just("<s></s>"))
def test_subwords_round_trip_any_text(text):
    *ids, last = SUBWORDS.encode([text])[0]
    assert last == END
    assert not {START, END} & set(ids)
    assert SUBWORDS.decode([ids]) == [text]


def test_words_are_lower_cased_and_rare_ones_unknown():
    words = WordTokeniser.fit(
        ["The cat.", "the dog.", "THE cat <unk>"], TokeniserSettings(kind="word", size=3, min_count=1)
    )
    assert words.decode([ids[:-1] for ids in words.encode(["The dog saw the Cat."])]) == ["the <unk> <unk> the cat ."]


@pytest.mark.parametrize("kind", TOKENISERS)
def test_fitting_is_repeatable_and_survives_saving(kind, tmp_path):
    lines, settings = demo_lines(300), TokeniserSettings(kind=kind, size=400)
    TOKENISERS[kind].fit(lines, settings).save(Location.parse(tmp_path))
    assert load_tokeniser(Location.parse(tmp_path)).encode(lines) == TOKENISERS[kind].fit(lines, settings).encode(lines)
