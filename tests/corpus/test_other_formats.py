"""Files of the kinds that people bring. `data/inputs` has one small file of each."""

import io
import json
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import torch
from harness import DATA
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from nlo_core import NloError
from nlo_core.corpus.reading.vectors import Vectors

INPUTS = DATA / "inputs"
SENTENCES = (INPUTS / "reference.txt").read_text().splitlines()
LABELS = ["garden", "kitchen"] * 4
MATRIX = np.array([[0.5, -1, 2e-3], [3, 4.25, -5]], np.float32)


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["label_tab.txt"], SENTENCES),
        (["fasttext.txt"], SENTENCES),
        (["prefix.label"], SENTENCES),
        (["captions.srt"], SENTENCES[:6]),
        (["treebank.conllu"], SENTENCES[:2]),
        (["saved_dataset"], SENTENCES),
        (["splits.json", "--split", "train"], SENTENCES[:5]),
        (["splits.json/test"], SENTENCES[5:]),
        (["chat.jsonl", "--role", "user"], SENTENCES),
    ],
)
def test_only_the_sentences_are_read(nlo, arguments, expected):
    outcome = nlo("inspect", INPUTS / arguments[0], *arguments[1:], "--sentences").ok()
    assert (outcome.lines, outcome.err) == (expected, "")


@pytest.mark.parametrize(
    "arguments",
    [["fasttext.txt"], ["label_tab.txt", "--label-column", 1], ["saved_dataset", "--label-column", "label"]],
)
def test_their_labels_are_read(nlo, arguments):
    found = json.loads(nlo("inspect", INPUTS / arguments[0], *arguments[1:], "--json").ok().out)
    assert found["labels"] == {"garden": 4, "kitchen": 4}


def test_a_choice_that_only_the_user_can_make_is_asked_for(nlo, read):
    nlo("inspect", INPUTS / "pairs_tab.txt").refused("--column")
    assert nlo("inspect", INPUTS / "pairs_tab.txt", "--column", 2, "--sentences").lines[0] == "Der Kessel ist an."
    nlo("inspect", INPUTS / "splits.json").refused("--split", "'train', 'test'")
    nlo("inspect", INPUTS / "chat.jsonl", "--role", "judge").refused("assistant, user")
    nlo("inspect", INPUTS / "reference.txt", "--split", "train").refused("Leave --split out")
    with pytest.raises(NloError, match="--column"):
        read(
            "anki.txt", "".join(f"{a}.\t{b}!\tCC-BY 2.0 from some people\n" for a, b in (("Go", "Va"), ("Hi", "Salut")))
        )


def test_what_may_be_misread_draws_a_warning(nlo, tmp_path):
    assert "label holds labels" in nlo("inspect", INPUTS / "parallel").ok().err
    assert "--role" in nlo("inspect", INPUTS / "chat.jsonl").ok().err
    late = nlo("inspect", INPUTS / "late_cell.csv", "--json").ok()
    assert (json.loads(late.out)["rows"], "Line 207" in late.err) == (206, True)
    for form in ("{};{}", "{1},{0}", "{}@{}", "[{1}] {0}", "2026-01-02 10:00 {}", "{} ||| {}"):
        (file := tmp_path / "lines.txt").write_text("\n".join(map(form.format, SENTENCES, LABELS)))
        assert "Warning: The sentences of" in nlo("inspect", file).ok().err, form
    for language in ("en", "de"):
        (tmp_path / f"train.{language}").write_text("\n".join(SENTENCES))
    assert "differ in kind" in nlo("inspect", tmp_path / "train.*").ok().err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.vtt",
            "WEBVTT\n\nNOTE x\n\n00:01.000 --> 00:02.000 line:0\n<v Ann>Cats <i>sleep</i>\nall day.\n"
            "\ntwo\n00:03.000 --> 00:04.000\nDogs do not.\n",
        ),
        ("a.txt", "\x1b[32mCats sleep\x1b[0m all day.\n\x1b]8;;http://a\x07Dogs\x1b]8;;\x07 do not.\n"),
        ("a.txt", "Cats sleep all day. __label__a\n__label__b Dogs do not.\n__label__b __label__c Neither.\n"),
        ("a.conll", "-DOCSTART- O\n\nCats B-X\nsleep O\nall O\nday. O\n\nDogs B-X\ndo O\nnot. O\n"),
        ("a.jsonl", '{"text": "\\u001b[1mCats sleep all day."}\n{"text": "Dogs do not."}\n'),
        (
            "a.json",
            json.dumps(
                [
                    {
                        "conversations": [
                            {"from": "system", "value": "Be kind."},
                            {"from": "human", "value": "Cats sleep all day."},
                            {"from": "gpt", "value": [{"type": "text", "text": "Dogs do not."}]},
                        ]
                    }
                ]
            ),
        ),
        ("a.xlsx", workbook(Notes=[["Pets"], [], ["id", "text"], [1, "Cats sleep\nall day."], [2, "Dogs do not."]])),
    ],
    ids=range(7),
)
def test_other_spellings_of_two_sentences(read, name, content):
    assert [record.text for record in read(name, content)] == ["Cats sleep all day.", "Dogs do not."]


def test_a_workbook_has_sheets_and_numbers(read):
    content = workbook(One=[["text", "stars"], ["It was good.", 5]], Two=[["text", "stars"], ["It was bad.", 1]])
    with pytest.raises(NloError, match="--split NAME"):
        read("a.xlsx", content)
    assert [record[:2] for record in read("a.xlsx", content, split="two", label_column="stars")] == [
        ("It was bad.", "1")
    ]


VECTORS = {
    "a.pt": lambda file: torch.save(torch.tensor(MATRIX, requires_grad=True), file),
    "list.pt": lambda file: torch.save({"ids": ["a", "b"], "rows": list(torch.tensor(MATRIX))}, file),
    "a.safetensors": lambda file: save_file({"ids": torch.arange(2), "rows": torch.tensor(MATRIX)}, file),
    "lists.csv": lambda file: pd.DataFrame({"text": ["a, b", "c"], "embedding": MATRIX.tolist()}).to_csv(file),
    "arrays.csv": lambda file: pd.DataFrame({"embedding": list(MATRIX)}).to_csv(file, index=False, sep=";"),
    "columns.csv": lambda file: pd.DataFrame(MATRIX).to_csv(file),
    "bare.csv": lambda file: pd.DataFrame(MATRIX).to_csv(
        file, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "projector.tsv": lambda file: np.savetxt(file, MATRIX, delimiter="\t"),
    "a.txt": lambda file: np.savetxt(file, MATRIX),
    "a.jsonl": lambda file: pd.DataFrame({"id": [1, 2], "v": MATRIX.tolist()}).to_json(
        file, orient="records", lines=True
    ),
    "bare.jsonl": lambda file: file.write_text("\n".join(map(json.dumps, MATRIX.tolist()))),
    "a.json": lambda file: file.write_text(json.dumps({"data": [{"embedding": row} for row in MATRIX.tolist()]})),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors_as_people_save_them(tmp_path, name):
    VECTORS[name](tmp_path / name)
    np.testing.assert_allclose(Vectors.open(str(tmp_path / name)).matrix, MATRIX, rtol=1e-6)


def test_vectors_that_are_pickled_or_cut_short_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", pd.Series(list(MATRIX)).to_numpy())
    torch.save(MATRIX, tmp_path / "a.pt")
    pd.DataFrame({"v": list(np.ones((2, 1536)))}).to_csv(tmp_path / "a.csv")
    for name, words in (("a.npy", "np.stack"), ("a.pt", "more than tensors"), ("a.csv", "cut short")):
        with pytest.raises(NloError, match=words):
            Vectors.open(str(tmp_path / name))


def damaged(content):
    edits = st.lists(st.tuples(st.integers(0, len(content)), st.integers(0, 8), st.binary(max_size=4)), max_size=4)

    def apply(edits):
        result = content
        for at, removed, added in edits:
            result = result[:at] + added + result[at + (len(added) if removed % 2 else removed) :]
        return result

    return st.binary(max_size=200) | edits.map(apply)


def feather():
    with pa.ipc.new_file(stream := io.BytesIO(), (table := pa.table({"text": SENTENCES})).schema) as writer:
        writer.write(table)
    return stream.getvalue()


SAMPLES = {
    file.name: file.read_bytes()
    for file in INPUTS.rglob("*.*")
    if not file.name.startswith(("thai", "state", "dataset"))
}
SAMPLES |= {"a.xlsx": workbook(One=[["text"], ["A cat sat down."]]), "a.feather": feather()}
REUSING = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)


@pytest.mark.parametrize("name", sorted(SAMPLES))
@REUSING
@given(data=st.data())
def test_any_bytes_give_sentences_or_a_clear_error(read, name, data):
    with suppress(NloError):
        assert all(record.text == record.text.strip() != "" for record in read(name, data.draw(damaged(SAMPLES[name]))))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", VECTORS)
@REUSING
@given(data=st.data())
def test_any_bytes_give_vectors_or_a_clear_error(tmp_path, name, data):
    VECTORS[name](file := tmp_path / name)
    file.write_bytes(data.draw(damaged(file.read_bytes())))
    with suppress(NloError):
        assert np.isfinite(Vectors.open(str(file)).matrix).all()
