"""Vectors as stores and services export them, and which sentence each belongs to."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from harness import DATA, demo_lines, flags, write_lines
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nlo_core import NloError
from nlo_core.corpus.pairing import vector_for_each
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.reading.vectors import Vectors

FILES = DATA / "inputs/vectors"
SENTENCES = (FILES / "sentences.txt").read_text().splitlines()
RIGHT = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2
WITH_TEXTS = ["other_order.jsonl", "parallel_lists.json", "nested_points.json", "records_by_id.json", "wide.csv"]


def paired(vectors, sentences=FILES / "sentences.txt", column=None):
    return vector_for_each(Vectors.open(str(vectors), column), [Source(str(sentences))]).matrix


@pytest.mark.parametrize("name", [*WITH_TEXTS, "response_with_index.json", "batch.jsonl", "base64.json"])
def test_an_export_is_paired_with_its_sentences(name):
    np.testing.assert_array_equal(paired(FILES / name), RIGHT)


@pytest.mark.parametrize("name", WITH_TEXTS)
def test_an_export_with_texts_is_a_corpus_too(name):
    texts = list(Source(str(FILES / name)).sentences())
    np.testing.assert_array_equal(paired(FILES / name, FILES / name), RIGHT[[*map(SENTENCES.index, texts)]])


@pytest.mark.parametrize(
    ("name", "count"), [("by_id.json", 3), ("one_vector.json", 1), ("response_with_index.json", 4)]
)
def test_vectors_with_no_texts(name, count):
    np.testing.assert_array_equal(Vectors.open(str(FILES / name)).matrix, RIGHT[:count])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(st.permutations(range(4)))
def test_no_order_of_a_files_rows_changes_a_pair(tmp_path, order):
    ids = ["x9", "k2", "a7", "p1"]
    pd.DataFrame({"uuid": ids, "text": SENTENCES}).to_csv(with_ids := tmp_path / "texts.csv", index=False)
    frame = pd.DataFrame({"id": ids, "text": SENTENCES, "vector": RIGHT.tolist()}).iloc[order]
    frame.drop(columns="text").to_parquet(tmp_path / "ids.parquet", index=False)
    frame.drop(columns="id").to_csv(tmp_path / "texts.tsv", sep="\t", index=False)
    np.savez(tmp_path / "a.npz", texts=frame["text"].to_numpy(str), vectors=RIGHT[order])
    pd.DataFrame(RIGHT).iloc[order].to_csv(tmp_path / "index.csv")
    lines = (FILES / "batch.jsonl").read_text().splitlines()
    write_lines(tmp_path / "batch.jsonl", [lines[row] for row in order])
    for name in ("ids.parquet", "texts.tsv", "a.npz", "index.csv", "batch.jsonl"):
        np.testing.assert_array_equal(paired(tmp_path / name, with_ids), RIGHT, name)
    with pytest.raises(NloError, match=r"have ids, such as .* lacks"):
        paired(tmp_path / "ids.parquet")


def test_a_sentence_with_no_vector_stops_training(tmp_path):
    lines = (FILES / "batch.jsonl").read_text().splitlines()
    lines[1] = json.dumps({"custom_id": "row-1", "response": None, "error": {"message": "Too many requests."}})
    assert Vectors.open(str(write_lines(tmp_path / "a.jsonl", lines))).companions.ids["custom_id"] == [
        "row-0",
        "row-2",
        "row-3",
    ]
    with pytest.raises(NloError, match=r"no vector for 1 of the 4 .*Please cancel"):
        paired(tmp_path / "a.jsonl")
    with pytest.raises(NloError, match="are not those of"):
        paired(FILES / "wide.csv", write_lines(tmp_path / "other.txt", demo_lines(4)))


def test_a_row_for_each_line_is_as_good_as_one_for_each_sentence(tmp_path):
    np.save(tmp_path / "a.npy", np.insert(RIGHT, 2, 0, axis=0))
    lines = write_lines(tmp_path / "a.txt", [*SENTENCES[:2], "", *SENTENCES[2:]])
    np.testing.assert_array_equal(paired(tmp_path / "a.npy", lines), RIGHT)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "Vectors of the tickets\n\n" + text,
        lambda text: "sep=;\n" + text.replace(",", ";"),
        lambda text: text.replace(",", ";").replace("0.", "0,"),
        lambda text: text.replace(",", "\t").replace("0.", "0,") + "\n\n",
        lambda text: text.replace("0.5", '"0,5"').replace('-"', '"-'),
        lambda text: text.replace("text,0,1,2,3", "text,V1,V2,V3,V4"),
    ],
    ids=range(6),
)
def test_a_csv_of_vectors_is_read_as_any_other_table(tmp_path, change):
    (file := tmp_path / "a.csv").write_text(change((FILES / "wide.csv").read_text()))
    np.testing.assert_array_equal(paired(file), RIGHT)


def test_of_several_lists_of_vectors_each_path_that_is_offered_works(tmp_path):
    document = {"queries": [{"v": row} for row in RIGHT.tolist()], "reply": {"documents": (-RIGHT).tolist()}}
    (file := tmp_path / "a.json").write_text(json.dumps(document))
    with pytest.raises(NloError, match=r"--vector-column, one of: queries\.v, reply\.documents\.vector"):
        Vectors.open(str(file))
    for path, sign in (("queries.v", 1), ("v", 1), ("reply.documents.vector", -1)):
        np.testing.assert_array_equal(paired(file, column=path), sign * RIGHT)


@pytest.mark.parametrize("signed", [False, True])
def test_packed_bits_become_signs(tmp_path, signed):
    values = np.random.default_rng(0).normal(size=(5, 64))
    packed = np.packbits(values > 0, axis=1)
    np.save(tmp_path / "a.npy", (packed.astype(int) - 128).astype(np.int8) if signed else packed)
    np.testing.assert_array_equal(Vectors.open(str(tmp_path / "a.npy")).for_encoder(64).matrix, np.sign(values))


def test_a_file_with_texts_and_vectors_trains_alone_and_as_its_parts_do(nlo, tmp_path):
    texts = list(dict.fromkeys(demo_lines(400)))
    frame = pd.DataFrame(
        {"document": texts, "embedding": np.random.default_rng(0).normal(size=(len(texts), 6)).tolist()}
    )
    frame.to_json(both := tmp_path / "both.jsonl", orient="records", lines=True)
    frame.sample(frac=1, random_state=0).to_json(shuffled := tmp_path / "shuffled.jsonl", orient="records", lines=True)
    nlo("train", "--vectors", both, "--out", tmp_path / "run", "--no-ray", *flags()).ok()
    again = [
        "--vectors",
        shuffled,
        "--out",
        shutil.copytree(tmp_path / "run", tmp_path / "copy"),
        "--dry-run",
        *flags(),
    ]
    assert "would run" not in nlo("train", write_lines(tmp_path / "a.txt", texts), *again).ok().out


def test_a_column_that_may_or_may_not_be_a_dimension_is_asked_about(tmp_path):
    frame = pd.read_csv(FILES / "wide.csv")
    frame.assign(stars=4).to_csv(file := tmp_path / "a.csv", index=False)
    np.testing.assert_array_equal(paired(file), RIGHT)
    frame.assign(score=0.25).to_csv(file, index=False)
    with pytest.raises(NloError, match="'score' has fractions"):
        paired(file)
    frame.assign(**{"2": "(0.5)"}).to_csv(file, index=False)
    with pytest.raises(NloError, match=r"line 2 has '\(0.5\)' in column '2'"):
        paired(file)
