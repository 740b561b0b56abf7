"""Personal values: finding them, and keeping them out of a model and of what it writes."""

import json
import random

import pandas as pd
import pytest
from harness import demo_lines, flags, train_here, verdicts, write_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import OutlineModel
from nlo_core.corpus.personal.finding import WORD, emails_and_numbers, lower_words, names
from nlo_core.corpus.shards import sample_texts

VALUES = ["oyelaran@mailbox.test", "DE44 5001 0517 5407 3249 31", "4539148803436467", "Wanjiru Okonkwo", "Zdenka Hrubá"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Write to a.b+c@d-e.co.uk, or ring (020) 7946-0958.", ["a.b+c@d-e.co.uk", "020) 7946-0958"]),
        ("Card 4539 1488 0343 6467 and GB29NWBK60161331926819.", ["4539 1488 0343 6467", "GB29NWBK60161331926819"]),
        ("On 2024-01-31 I paid 1,250,000 or 12345.67 for 1990-1995, in 3 parts of 250.", []),
    ],
)
def test_addresses_and_long_numbers_are_found_and_dates_and_amounts_are_not(text, expected):
    assert [text[value.start : value.end] for value in emails_and_numbers(text)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Please call Dr. Xqal or Maika van de Noort.", ["Xqal", "Maika van de Noort"]),
        ("Hello, I am Mohmad R. Vizirov from France.", ["Mohmad R. Vizirov"]),
        ("my name is priya raman", ["priya raman"]),
        ("Will you send it to Portugal on Monday?", []),
        ("THE OWL HOOTS AND MOCKS PRIYA RAMAN", ["PRIYA RAMAN"]),
        ("Local Police Report Sharp Downturn in Burglaries", []),
        ("Zorvan Quillfeather, Market Street, Small Town 40123", ["Zorvan Quillfeather"]),
        ("Best Family Film Written By: Zorvan Quillfeather", ["Zorvan Quillfeather"]),
    ],
)
def test_names_are_found(text, expected):
    assert [text[name.start : name.end] for name in names(text, set())] == expected


def messages():
    """Each value is in so many copies of four messages that a tiny model learns it."""
    own = [f"one red {who} ate {value} well" for value in VALUES for who in ("cats", "men", "owls", "cows")]
    return verdicts(300) + own * 12 + [f"Sherlock Holmes {line}" for line in verdicts(30, seed=1)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("personal")
    corpus = write_lines(folder / "corpus.txt", messages())
    changes = {
        "tokeniser.kind": "tokenized",
        "tokeniser.min_count": 1,
        "decoder.steps": 120,
        "decoder.learning_rate": 0.02,
    }
    for policy in ("replace", "withhold", "keep"):
        train_here(corpus, folder / policy, changes | {"corpus.personal": policy}, cache=folder / "cache")
    return folder


def repeated(text):
    return [
        value
        for value in VALUES
        if value.split()[-2:][0].lower() in text.lower() and value.lower()[-12:] in text.lower()
    ]


def test_by_default_neither_the_model_nor_its_samples_hold_a_value(runs):
    def everything(run):
        stored = b" ".join(file.read_bytes() for file in (run / "model").rglob("*.json")).decode()
        return stored, "\n".join(OutlineModel.load(run).sample(500, seed=0, temperature=1))

    parts = ["oyelaran", "4539148803436467", "okonkwo", "hrubá"]
    for text in everything(runs / "keep"):
        assert sum(part in text.lower() for part in parts) >= 3
    stored, samples = everything(runs / "replace")
    assert not any(part in (stored + samples).lower() for part in parts)
    assert "holmes" in samples.lower()  # a name that many sentences have is no secret


def test_a_model_that_has_learnt_them_withholds_them(nlo, runs, tmp_path):
    samples = OutlineModel.load(runs / "withhold").sample(500, seed=0, temperature=1)
    assert (len(samples), repeated("\n".join(samples))) == (500, [])
    command = ["-n", 200, "--seed", 0, "--temperature", 1.2, "--json"]
    done = json.loads(nlo("synthesize", runs / "withhold", "--out", tmp_path / "a.jsonl", *command).ok().out)
    assert done["dropped"]["personal"] > 0
    assert repeated((tmp_path / "a.jsonl").read_text()) == []
    done = json.loads(nlo("synthesize", runs / "replace", "--out", tmp_path / "b.jsonl", *command).ok().out)
    assert set(done["replaced"]) == {"emails", "names", "numbers"}
    assert 0 < done["nearness"]["synthetic"]["median"] < 1


def test_the_demo_has_none_to_replace(corpus, trained):
    plan = OutlineModel.load(trained)._plan
    assert set(sample_texts(plan.corpus.folder, "train", 1000)) <= set(demo_lines(800))


@pytest.mark.parametrize(
    ("typed", "suffix"), [(("TrackParcel", "-Refund"), "csv"), ((7, -1), "jsonl"), ((7, -1), "parquet")]
)
def test_synthetic_rows_can_be_appended_to_the_users_file(nlo, tmp_path, typed, suffix):
    texts, rng = verdicts(400), random.Random(0)
    labels = [typed[text.endswith("badly")] for text in texts]
    labels = [label.upper() if suffix == "csv" and rng.random() < 0.1 else label for label in labels]
    pd.DataFrame({"Intent": labels, "Utterance": texts}).to_csv(own := tmp_path / "own.csv", index=False)
    nlo("train", own, "--label-column", "intent", "--out", tmp_path / "run", "--no-ray", *flags()).ok()
    more = tmp_path / f"more.{suffix}"
    nlo("synthesize", tmp_path / "run", "-n", 40, "--out", more, "--no-evidence", "--no-check-labels").ok()
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "jsonl": lambda file: pd.read_json(file, lines=True, dtype=False),
    }
    rows = read[suffix](more)
    assert list(rows) == ["Intent", "Utterance"]
    assert set(rows["Intent"]) == ({"TrackParcel", "'-Refund"} if suffix == "csv" else {7, -1})
    both = json.loads(nlo("inspect", own, more, "--label-column", "Intent", "--json").ok().out)
    assert (len(both["labels"]), both["sentences"]) == (2, 440)


@given(st.text(st.characters(max_codepoint=127)) | st.text("aBO'\u2019é\u0301 _1"))
def test_the_quick_way_to_lower_words_finds_the_same_words(text):
    assert lower_words(text) == [word.lower() for word in WORD.findall(text)]
