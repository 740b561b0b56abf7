import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nlo_core import NloError
from nlo_core.corpus.reading.labels import MAX_LABELS
from nlo_core.corpus.text import clean

ROWS = [
    ("The soup, sadly, was cold.", "bad"),
    ('She said "never again"; we left.', "bad"),
    ("NA", "good"),
    ("007", "good"),
    ("Un café très agréable 🐈", "good"),
    ("null is not a price here.", "bad"),
]


def table(rows, header=("id", "text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(columns, metadata=None):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), buffer)
    return buffer.getvalue()


def pairs(records):
    return [(record.text, record.label) for record in records]


NUMBERED = [(number, *row) for number, row in enumerate(ROWS)]
OBJECTS = [{"id": number, "text": text, "label": label} for number, text, label in NUMBERED]
COLUMNS = {"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}
CSV = table(NUMBERED)

SAVED = {
    "plain.csv": CSV,
    "bom.CSV": "\ufeff" + CSV,
    "cr.csv": CSV.replace("\r\n", "\r"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "semicolons.csv": table(NUMBERED, delimiter=";"),
    "hint.csv": "sep=;\n" + table(NUMBERED, delimiter=";"),
    "tabs.csv": table(NUMBERED, delimiter="\t"),
    "quoted.tsv": table(NUMBERED, delimiter="\t"),
    "unquoted.tsv": "id\ttext\tlabel\n" + "".join(f"{n}\t{text}\t{label}\n" for n, text, label in NUMBERED),
    "tab-delimited.txt": table(NUMBERED, delimiter="\t"),
    "all-quoted.csv": table(NUMBERED, quoting=csv.QUOTE_ALL),
    "spaced.csv": table(NUMBERED, quoting=csv.QUOTE_ALL).replace('","', '", "').replace("\r", " \r"),
    "reordered.csv": table([(label, text) for text, label in ROWS], (" Label", "TEXT ")),
    "index.csv": table(NUMBERED, ("", "text", "label")),
    "title.csv": "Reviews of 2024\n\n" + CSV,
    "padded-title.csv": "Review,,\nExported by the shop,,\n,,\n" + CSV,
    "empty-rows.csv": CSV.replace("\r\n", "\r\n,,\r\n\r\n") + "9,,good\n",
    "empty-columns.csv": CSV.replace("\r\n", ",,\r\n"),
    "joined.csv": table(NUMBERED[:3]) + "\ufeff" + table(NUMBERED[3:]),
    "breaks.csv": table([(n, text.replace(" ", "\r\n", 1), label) for n, text, label in NUMBERED]),
    "breaks.tsv": table([(n, text.replace(" ", "\n", 1), label) for n, text, label in NUMBERED], delimiter="\t"),
    "labels.csv": table([(n, text, f" {label.title()}\xa0" if n % 2 else label) for n, text, label in NUMBERED]),
    "other-name.csv": table(NUMBERED, ("Nr", "Satz", "Label")),
    "rows.jsonl": json_lines(OBJECTS),
    "blank.ndjson": "\ufeff" + json_lines(OBJECTS).replace("\n", "\r\n\r\n"),
    "lines.json": json_lines([*OBJECTS[:2], *({"Label": row["label"], "Text": row["text"]} for row in OBJECTS[2:])]),
    "nested.jsonl": json_lines({"label": label, "review": {"body": text, "stars": 3}} for text, label in ROWS),
    "list.json": json.dumps(OBJECTS, indent=2),
    "list.jsonl": json.dumps(OBJECTS),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "rows.parquet": parquet(COLUMNS),
    "packed.PARQUET.gz": gzip.compress(parquet(COLUMNS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_table_however_it_is_saved(read, name):
    assert pairs(read(name, SAVED[name], label_column="label")) == ROWS
    assert pairs(read(name, SAVED[name])) == [(text, None) for text, _ in ROWS]


def test_every_row_is_kept_or_counted(read):
    content = "A title\n" + CSV + "7,,good\n8,No label here.,\n\nid,text,label\n"
    assert len(read("a.csv", content, label_column="label")) == 6
    assert read.source.dropped == {"title": 2, "empty": 2, "unlabelled": 1}
    assert read.source.readings[0].rows == 11


@pytest.mark.parametrize("header", [None, ("text",), ("Review",)])
def test_one_column(read, header):
    rows = [(f"Well, number {n}; it was fine.",) for n in range(5)]
    assert pairs(read("a.csv", table(rows, header))) == [(text, None) for (text,) in rows]


def test_one_column_from_a_spreadsheet_that_does_not_quote_commas(read):
    assert pairs(read("a.csv", "text\nYes, it was.\nNo, it was not.\n")) == [
        ("Yes, it was.", None),
        ("No, it was not.", None),
    ]


def test_a_table_with_no_header_keeps_its_first_row(read):
    assert pairs(read("a.csv", table(NUMBERED, None), label_column="3")) == ROWS
    assert pairs(read("a.csv", table(ROWS[::-1], None), columns=("1",), label_column="2")) == ROWS[::-1]
    cola = 'x1\t1\t\tThe dog ran off.\nx1\t0\t*\t"Dog the ran off.\nx2\t1\t\tShe read "Emma" twice.\n'
    assert [record.text[0] for record in read("dev.tsv", cola)] == ["T", '"', "S"]


def test_quotation_marks_in_an_unquoted_tsv_swallow_no_row(read):
    lines = ['"It opens here', "and goes on", 'until it closes"']
    content = "sentence\tlabel\n" + "".join(f"{line}\t1\n" for line in lines)
    assert [record.text for record in read("dev.tsv", content)] == lines


def test_pairs_give_both_sentences_and_skip_the_unlabelled_only_for_a_labelled_task(read):
    rows = [
        {"sentence1": "A dog runs far.", "sentence2": "It moves.", "gold_label": label, "parse": "( A ( dog ) )"}
        for label in ("entailment", "-")
    ]
    assert [record.text for record in read("snli.jsonl", json_lines(rows))] == ["A dog runs far.", "It moves."] * 2
    (record,) = read("snli.jsonl", json_lines(rows), label_column="gold_label", given_column="sentence2")
    assert record[:3] == ("A dog runs far.", "entailment", "It moves.")
    assert read.source.dropped == {"unlabelled": 1}


def test_senticap(read):
    captions = [{"tokens": ["a"], "raw": f"A {word} view.", "sentiment": n} for n, word in enumerate(["bad", "nice"])]
    content = json.dumps({"images": [{"imgid": 1, "sentences": captions}, {"imgid": 2, "sentences": []}]})
    assert pairs(read("senticap.json", content)) == [("A bad view.", "negative"), ("A nice view.", "positive")]


def test_numbers_keep_their_spelling_and_name_one_label(read):
    content = '{"text": 1.50, "label": 1}\n{"text": "Two.", "label": 1.0}\n{"text": "Three.", "label": NaN}\n'
    assert pairs(read("a.jsonl", content, label_column="label")) == [("1.50", "1"), ("Two.", "1")]


def test_prose_in_cells(read):
    content = table([(1, "It was good. We stayed.", "good"), (2, "Never again.", "bad")])
    records = read("a.csv", content, label_column="label", prose=True)
    assert pairs(records) == [("It was good.", "good"), ("We stayed.", "good"), ("Never again.", "bad")]
    assert records[0].document == records[1].document != records[2].document


TWO = table([("Is it any good at all?", "It is not very good.")] * 3, ("Asked", "Answered"))
REFUSED = [
    ("two.csv", TWO, {}, "not clear .* 'Asked', 'Answered'.* --column"),
    ("missing.csv", CSV, {"columns": ("txt",)}, "no column 'txt'.* 'id', 'text', 'label'"),
    ("twice.csv", table(NUMBERED, ("id", "text", "Text")), {}, "2 columns named"),
    ("one.csv", "Satz\nEs war sehr gut.\n", {}, "whether .* has a header.*'Satz'"),
    ("long-row.csv", CSV + "7,Yes, it was,good\n", {}, "Line 8 of .*long-row.csv has 4 cells"),
    ("short-row.csv", CSV + "7,Cut sh", {}, "Line 8 .* has 2 cells"),
    ("open-quote.csv", CSV + '7,"Open,good\n8,Next,bad\n', {}, "Line 8 .* quotation mark"),
    ("broken.jsonl", json_lines(OBJECTS) + '{"text": "Cut', {}, "Line 7 of .*broken.jsonl is not valid JSON"),
    ("broken.json", json.dumps(OBJECTS, indent=0)[:40], {}, "Line 4 .* not valid JSON"),
    ("list.jsonl", '{"text": "A b."}\n{"text": ["a", "b"]}', {}, "Line 2 .* has a list"),
    ("half.jsonl", '{"text": "A \\ud83d b."}', {}, "Line 1 .* broken character"),
    ("deep.jsonl", '{"a":' * 40 + "1" + "}" * 40, {}, "32 levels"),
    ("deeper.json", "[" * 100_000, {}, "32 levels"),
    ("cut.parquet", parquet(COLUMNS)[:-30], {}, "cut.parquet.* cut short"),
    ("ids.csv", table([(n, "A b c.", "x") for n in range(MAX_LABELS + 1)]), {"label_column": "id"}, "1,000 labels"),
    ("header.csv", "id,text\n", {}, "is empty"),
    ("unlabelled.csv", "text,label\nA b c.,\n", {"label_column": "label"}, "1 with no label"),
]


@pytest.mark.parametrize(("name", "content", "options", "message"), REFUSED, ids=[case[0] for case in REFUSED])
def test_refusals(read, name, content, options, message):
    with pytest.raises(NloError, match=message):
        read(name, content, **options)


def test_columns_may_be_named(read):
    assert len(read("two.csv", TWO, columns=("asked", "2"))) == 6


cell = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from('",;|\t\r\n '), max_size=30)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(cell, max_size=8), st.sampled_from([",", ";", "\t"]), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
)
def test_any_text_survives_any_table(read, cells, separator, quoting):
    cells = ["One sentence is here.", *cells]
    expected = [clean(text) for text in cells if clean(text)]
    files = {
        "a.csv": table(list(enumerate(cells)), ("id", "text"), delimiter=separator, quoting=quoting),
        "a.jsonl": json_lines({"text": text} for text in cells),
        "a.parquet": parquet({"text": cells}),
    }
    for name, content in files.items():
        assert [record.text for record in read(name, content)] == expected
        assert read.source.dropped["empty"] == len(cells) - len(expected)
