"""Labels and text as tools export them, and the row that each sentence came from."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import typer.main
from harness import DATA, write_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.spreadsheets import inert, restored
from ray_jobs.cli import app

INPUTS = DATA / "inputs"
SENTENCES = (INPUTS / "vectors/sentences.txt").read_text().splitlines()
LABELS = ["trackparcel", "cancelorder", "reportdamage", "splitpayment"]


def inspected(nlo, *arguments):
    return json.loads(nlo("inspect", *arguments, "--json").ok().out)


@pytest.mark.parametrize(
    ("arguments", "dropped"),
    [
        (["with_answers.jsonl"], {"rejected": 2}),
        (["with_answers.jsonl", "--label-column", "label"], {"rejected": 2}),
        (["label_lists.jsonl"], {}),
        (["tasks.json"], {}),
        (["tasks.json", "--label-column", "choices", "--column", "text"], {}),
        (["nlu.json"], {}),
        (["several_labels.csv", "--label-column", "label"], {"several_labels": 1}),
    ],
)
def test_a_labelling_tools_export_gives_its_accepted_rows(nlo, arguments, dropped):
    found = inspected(nlo, INPUTS / "labelled" / arguments[0], *arguments[1:])
    assert [(row["text"], row["label"]) for row in found["examples"]] == list(zip(SENTENCES, LABELS, strict=True))
    assert {reason: count for reason, count in found["dropped"].items() if count} == dropped


def test_rasas_yaml_loses_its_entity_markup_and_its_synonyms(read):
    more = "- synonym: lamp\n  examples: |\n    - light\n"
    more += '- intent: no\n  examples:\n  - text: |\n      Not [it]{"entity": "x"}.\n'
    records = read("nlu.yml", (INPUTS / "labelled/nlu.yml").read_text() + more)
    assert [record[:2] for record in records[1::3]] == [
        ("Has the lamp left the depot?", "trackparcel"),
        ("Not it.", "no"),
    ]
    assert len(records) == 5


@pytest.mark.parametrize("cell", ["a#b", "b|a", "a;b", "a, b", "['a', 'b']", '["b","a"]', "['a' 'b']", "a#new"])
def test_a_cell_with_several_labels_is_no_class_even_before_the_others(read, cell):
    labels = [cell, *["C#", "c++", "Food, drink", "FOOD#QUALITY"] * 300, "['a']", "b"]
    content = pd.DataFrame({"text": "It is here.", "label": labels}).to_csv(index=False)
    found = {record.label for record in read("a.csv", content, label_column="label")}
    assert found == {"a", "b", "c#", "c++", "food, drink", "food#quality"}
    assert read.source.dropped["several_labels"] == 1


def test_answers_and_states_that_are_no_verdicts_drop_nothing(read):
    content = "text,answer,status\nIs it here?,ignore,rejected\nIs it there?,No it is not,approved\n"
    assert len(read("a.csv", content, columns=("text",))) == 2


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ["ebook.txt", "--prose"],
            ["The gate was open when we came.", "We went down the lane without a word.", "Rain had filled the ruts."],
        ),
        (
            ["wiki.tokens"],
            ["The oldest bridge has a well-kept arch of 4.5 metres .", "About 1,200 stones were replaced ."],
        ),
        (
            ["wiki.tokens", "--prose"],
            ["The oldest bridge has a well-kept arch of 4.5 metres .", "About 1,200 stones were replaced ."],
        ),
        (["memory.tmx"], ["The door is open.", "Salt & pepper are here."]),
        (["memory.tmx", "--column", "de"], ["Die Tür ist offen.", "Salz und Pfeffer sind hier."]),
    ],
)
def test_markup_is_no_sentence(nlo, arguments, expected):
    assert nlo("inspect", INPUTS / "text" / arguments[0], *arguments[1:], "--sentences").ok().lines == expected


def test_end_markers_are_not_scored(nlo):
    reference = INPUTS / "reference.txt"
    scores = [
        nlo("score", file, "--reference", reference, "--json").ok().out
        for file in (INPUTS / "text/end_markers.txt", reference)
    ]
    assert scores[0] == scores[1]


def test_format_overrules_the_guess(nlo, tmp_path):
    page = write_lines(tmp_path / "a.txt", ["<?xml version='1.0'?>", "<p>It is here.</p>"])
    nlo("inspect", page).refused("XML", "--format text")
    assert inspected(nlo, page, "--format", "text")["sentences"] == 2
    tabbed = write_lines(tmp_path / "a.xml", ["One of them\tis here.", "Two of them\tare there."])
    assert nlo("inspect", tabbed, "--format", "text", "--sentences").lines[0] == "One of them is here."
    nlo("inspect", tabbed, "--format", "docx").refused("jsonl", "'docx'")


def test_each_path_that_a_message_offers_works(nlo, tmp_path):
    document = {
        "meta": {"tags": ["a", "b"]},
        "result": {"asked": [{"q": {"body": SENTENCES[0]}}], "told": SENTENCES[1:]},
    }
    (file := tmp_path / "a.json").write_text(json.dumps(document))
    nlo("inspect", file).refused("'result.asked', 'result.told'")
    for option, path, count in [
        ("--split", "result.told", 3),
        ("--split", "asked", 1),
        ("--column", "result.asked.q.body", 1),
        ("--column", "result.told", 3),
    ]:
        assert inspected(nlo, file, option, path)["sentences"] == count


def test_a_list_of_sentences_is_read_and_a_list_of_words_is_not(read):
    intents = {"intents": [{"tag": "A", "patterns": SENTENCES[:3]}, {"tag": "B", "patterns": SENTENCES[3:]}]}
    assert [record.label for record in read("a.json", json.dumps(intents), label_column="tag")] == [*"aaab"]
    with pytest.raises(NloError, match="has a list"):
        read("a.jsonl", '{"tokens": ["It", "is"]}\n{"tokens": ["So", "it", "is"]}')


@given(st.text("'=+-@a1 ", max_size=5))
def test_the_guard_against_formulas_is_undone_on_reading(text):
    assert restored(inert(text)) == text


def test_output_rows_line_up_with_the_input(nlo, trained, tmp_path):
    model, texts = OutlineModel.load(trained), [SENTENCES[0], "", SENTENCES[1], " ", SENTENCES[2]]
    lines = write_lines(tmp_path / "a.txt", [*texts, "", ""])
    assert "vector of zeros" in nlo("encode", trained, lines, "--out", tmp_path / "a.npy").ok().err
    vectors = np.load(tmp_path / "a.npy")
    np.testing.assert_allclose(vectors[::2], model.encode(SENTENCES[:3]), atol=1e-5)
    assert (len(vectors), vectors[1::2].any()) == (5, False)
    decoded = nlo("decode", trained, tmp_path / "a.npy").ok().lines
    assert [bool(line) for line in decoded] == [True, False, True, False, True]
    assert nlo("reconstruct", trained, lines).ok().lines == decoded

    pd.DataFrame({"Ticket ID": ["007", *"bcde"], "text": texts, "Intent": [*"AB", "", *"DE"]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    nlo("encode", trained, tmp_path / "a.csv", "--out", tmp_path / "a.parquet").ok()
    kept = pd.read_parquet(tmp_path / "a.parquet").drop(columns="vector").to_dict("list")
    assert kept == {"text": SENTENCES[:3], "row": [0, 2, 4], "Ticket ID": ["007", "c", "e"], "Intent": ["A", "", "E"]}


def test_every_option_that_the_readers_suggest_is_on_each_command_that_reads():
    reading = DATA.parents[1] / "nlo_core/corpus/reading"
    commands = {
        name: {flag for each in command.params for flag in each.opts}
        for name, command in typer.main.get_command(app).commands.items()
    }

    def suggested(files):
        strings = (re.findall(r'^(?!\s*""").*?"(.*)"', file.read_text(), re.M) for file in files)
        return {
            flag
            for own in strings
            for text in own
            for flag in re.findall(r"(?<![\w`-])(?<!zstd -d )--[a-z][a-z-]+", text)
        }

    for_text = suggested(file for file in reading.glob("*.py") if "vector" not in file.name)
    assert {"--split", "--format", "--column", "--encoding"} <= for_text
    for name, flags in commands.items():
        assert for_text <= flags or "--column" not in flags, name
    for_vectors = suggested(reading.glob("vector*.py")) - {"--encoder", "--dimensions"}
    assert for_vectors == {"--vector-column"} <= commands["decode"] & commands["audit"] & commands["train"]
