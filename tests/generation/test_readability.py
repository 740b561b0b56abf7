"""Saying when a model cannot read a text."""

import pytest
from harness import demo_lines, write_lines

from nlo_core import OutlineModel
from nlo_core.corpus.tokenisers import SubwordTokeniser
from nlo_core.generation.readability import Readability
from nlo_core.settings.run import TokeniserSettings
from nlo_core.storage.location import Location

JAPANESE = "猫が庭で寝ています。"
ENGLISH = demo_lines(1)[0]


def readability(run):
    model = OutlineModel.load(run)
    return Readability(model.folder, model._outlines)


@pytest.mark.parametrize("run", ["trained", "labelled"], ids=["subwords", "words"])
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (JAPANESE, "knows none of the words"),
        ("😀🎉", "knows none of the words"),
        ("Кошка спит!", "knows none of the words"),
        ("Le chat dort ici, old tall.", "knows only 2 of the 6 words"),
        ("TALL, old Zanzibar!", None),
        ("tall old " * 200, "longer than any sentence"),
    ],
)
def test_unknown_and_long_texts_are_noticed(request, run, text, problem):
    found = readability(request.getfixturevalue(run)).problem(text)
    assert problem in found if problem else found is None


def test_new_text_like_the_corpus_gets_no_warning(trained):
    assert readability(trained).warning([text for text in demo_lines(300, seed=9) if len(text) < 50]) is None


def test_capitals_are_named_as_the_cause_only_if_the_model_misreads_them(trained, labelled):
    assert "is in capitals" in readability(trained).problem(ENGLISH.upper())
    assert readability(labelled).problem("TWO RED CATS SANG HERE WELL") is None  # its tokeniser drops case


def test_a_script_without_spaces_is_judged_by_the_subwords(trained, tmp_path):
    class Parts:
        def has(self, name):
            return False  # such a corpus has no list of words

        def part(self, name):
            return Location.parse(tmp_path)

    corpus = [f"{who}が{where}で寝ています。" for who in "猫犬鳥" for where in "庭家山"] * 5
    SubwordTokeniser.fit(corpus, TokeniserSettings(size=400)).save(Location.parse(tmp_path))
    japanese = Readability(Parts(), OutlineModel.load(trained)._outlines)
    assert japanese.problem("犬が寝て") is None
    assert "knows none" in japanese.problem("The dog sleeps")


def test_the_commands_warn_and_still_answer(trained, nlo, tmp_path):
    file = write_lines(tmp_path / "mixed.txt", [ENGLISH, JAPANESE, "😀🎉"])
    outcome = nlo("reconstruct", trained, file).ok()
    assert len(outcome.lines) == 3
    assert (
        f'Warning: The model cannot read 2 of the 3 sentences. The model knows none of the words in "{JAPANESE}"'
        in outcome.err
    )
    for command, *rest in (["paraphrase"], ["interpolate", ENGLISH, "--method=linear"]):
        assert "knows none of the words" in nlo(command, trained, JAPANESE, *rest).ok().err
        assert "The model" not in nlo(command, trained, ENGLISH, *rest).ok().err
