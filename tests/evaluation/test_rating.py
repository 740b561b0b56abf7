"""`nlo ab` and `nlo tally`."""

import csv
import json

import pytest

from nlo_core.evaluation.rating.sheet import make_sheet
from nlo_core.storage.location import Location


def rows_of(file):
    with file.open(encoding="utf-8-sig", newline="") as text:
        return list(csv.reader(text))


@pytest.fixture
def rated(tmp_path):
    """The rows of a sheet whose rater prefers `ours`, finds topicality tied, and always marks A overall."""
    sheet, key = make_sheet({name: [f"{name}, {n}" for n in range(20)] for name in ("ours", "theirs")}, seed=0)
    Location.parse(tmp_path / "key.json").write_json(key.model_dump(mode="json"))
    header, *rows = csv.reader(sheet.decode("utf-8-sig").splitlines())
    return [header, *([*row[:3], "A" if row[1].startswith("ours") else "B", "tie", "A"] for row in rows)]


@pytest.fixture
def tally(nlo, tmp_path):
    def call(*sheets, **dialect):
        files = [tmp_path / f"rater {number}.csv" for number in range(len(sheets))]
        for file, rows in zip(files, sheets, strict=True):
            with file.open("w", encoding="utf-8", newline="") as text:
                csv.writer(text, **dialect).writerows(rows)
        return nlo("tally", *files, "--key", tmp_path / "key.json", "--json")

    return call


def test_a_sheet_names_no_system_and_is_never_overwritten(everything, nlo, tmp_path):
    command = ["ab", everything, "--out", tmp_path / "sheet.csv", "--systems", "outlines:beam=2,lstm:T=0.5", "-n", 8]
    nlo(*command).ok()
    written, key = (tmp_path / "sheet.csv").read_text(), json.loads((tmp_path / "sheet.key.json").read_text())
    assert "outlines" not in written
    assert "lstm" not in written
    assert [row[0] for row in rows_of(tmp_path / "sheet.csv")[1:]] == list(key["items"])
    assert sorted(key["items"].values()) == list("AAAABBBB")
    nlo(*command).refused("exists")
    nlo("tally", tmp_path / "sheet.csv", "--key", tmp_path / "sheet.key.json").refused("no answers")


@pytest.mark.parametrize(
    ("systems", "words"),
    [("lstm", "two different"), ("outlines,lstm:hot", "Cannot read"), ("outlines,lstm:greedy", "one sentence")],
)
def test_systems_that_cannot_be_compared_are_refused(everything, nlo, tmp_path, systems, words):
    nlo("ab", everything, "--out", tmp_path / "sheet.csv", "--systems", systems).refused(words)
    assert not list(tmp_path.iterdir())


def test_no_sentence_becomes_a_formula(tmp_path):
    texts = ["=1+1", "+1 for it", "-2 degrees", "@home", '"=A1", he said']
    (file := tmp_path / "sheet.csv").write_bytes(make_sheet({"a": texts, "b": texts}, seed=0)[0])
    assert [row[1] for row in rows_of(file)[1:]] == [*(f"'{text}" for text in texts[:4]), texts[4]]


def test_the_tally_undoes_the_order(rated, tally):
    questions = json.loads(tally(rated).ok().out)["questions"]
    assert questions["grammaticality"]["shares"] == {"ours": 1, "theirs": 0, "no preference": 0}
    assert questions["topicality"]["shares"] == {"ours": 0, "theirs": 0, "no preference": 1}
    assert questions["overall"]["shares"] == {"ours": 0.5, "theirs": 0.5}
    assert questions["overall"]["intervals"]["ours"] == pytest.approx([0.299, 0.701], abs=1e-3)


def test_more_raters_of_the_same_items_do_not_narrow_the_interval(rated, tally):
    one, three = (json.loads(tally(*[rated] * count).ok().out)["questions"]["overall"] for count in (1, 3))
    assert (one["answers"], three["answers"]) == (20, 60)
    assert one["intervals"] == three["intervals"]


def test_a_sheet_as_people_save_it_gives_the_same_tally(rated, tally):
    messy = [[f" {cell.swapcase()} " for cell in reversed(row)] + ["note"] for row in [rated[0], *rated[:0:-1]]]
    assert tally([*messy, [""] * 7], delimiter=";").ok().out == tally(rated).ok().out


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [(5, "tie", "takes A, B"), (3, "both", "'both'"), (0, "other-1", "the key lacks")],
)
def test_a_bad_cell_is_named(rated, tally, column, cell, words):
    rated[4][column] = cell
    tally(rated).refused("rater 0.csv", "5", words)


def test_a_repeated_item_is_refused(rated, tally):
    tally([*rated, rated[1]]).refused("repeats the item")
