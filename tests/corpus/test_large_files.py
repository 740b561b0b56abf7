"""The batched paths give what the plain ones do, and a large file is surveyed once."""

import hashlib
import os
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import build_through, builder_for, demo_lines, write_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.corpus import tokenisers
from nlo_core.corpus.reading import vectors as vector_files
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.reading import Reading
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.corpus.text import clean, identity, protocol_words
from nlo_core.corpus.text_arrays import clean_all, identities, words_of
from nlo_core.corpus.tokenisers import SubwordTokeniser
from nlo_core.metrics.overlap import Hashes
from nlo_core.pipeline.stages import corpus as corpus_stage
from nlo_core.settings.run import CorpusSettings, TokeniserSettings
from nlo_core.storage import memo

PIECES = [
    "a",
    "É",
    "e\u0301",
    "\u0301",
    "ΟΣ",
    "İ",
    "中",
    "ก",
    " ",
    "\t",
    "\n",
    "\xa0",
    "\u200b",
    "'s",
    "’",
    "<unk>",
    ".",
]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=8).map("".join), max_size=8)


@given(TEXTS, st.booleans())
def test_an_array_is_cleaned_cut_and_hashed_as_its_sentences_are(texts, tokenized):
    array = pa.array(["sliced off", *texts], pa.string())[1:]
    assert clean_all(array, clean).to_pylist() == [*map(clean, texts)]
    words = [protocol_words(text, tokenized=tokenized) for text in texts]
    assert words_of(array, tokenized=tokenized).to_pylist() == words
    assert identities(array).tolist() == [*map(identity, texts)]


SUBWORDS = SubwordTokeniser.fit(demo_lines(200), TokeniserSettings(kind="subword", size=400))


@given(TEXTS)
def test_many_sentences_get_the_tokens_that_each_gets_alone(texts):
    sentences = [*map(clean, texts), *demo_lines(3), "it 's the dog's"]
    with mock.patch.object(tokenisers, "_MANY", 2):
        assert SUBWORDS.encode(sentences) == [SUBWORDS.encode([sentence])[0] for sentence in sentences]


def test_no_character_that_passes_for_clean_would_be_changed():
    texts = [f"e{chr(point)}e" for point in range(0x3000)]
    assert clean_all(pa.array(texts), clean).to_pylist() == [*map(clean, texts)]


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=5).map(tuple), unique=True))
def test_sentences_that_differ_in_words_or_order_have_different_hashes(sentences):
    hashes = Hashes.of([*map(list, sentences * 2)]).sentences.tolist()
    assert hashes[: len(sentences)] == hashes[len(sentences) :]
    assert len(set(hashes)) == len(sentences)


@pytest.mark.parametrize("options", [{}, {"prose": True}, {"given_column": "other", "label_column": "label"}])
def test_the_digest_is_of_a_line_for_each_row(tmp_path, options):
    lines = demo_lines(2500)
    columns = {"text": [f" {a}  {b}" for a, b in zip(lines, lines[::-1], strict=True)], "other": lines}
    pq.write_table(pa.table(columns | {"label": ["x", "y"] * 1250}), tmp_path / "c.parquet")
    source, plain = Source(str(tmp_path / "c.parquet"), options=ReadOptions(("text",), **options)), hashlib.sha256()
    for _, batch in source.batches():
        for row in batch.select(["text", "label", "given", "position"]).to_pylist():
            text, label, other, position = row.values()
            extras = f"\t{other or ''}\t{position}" if other or position is not None else ""
            plain.update(f"{text}\t{label or ''}{extras}\n".encode())
    assert survey(Corpus(source), CorpusSettings()).digest == plain.hexdigest()


def test_a_large_file_is_read_again_only_when_it_or_the_question_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "LEAST_BYTES", 1000)
    file, passes, batches = (
        write_lines(tmp_path / "c.txt", [f"1. {line}" for line in demo_lines(500)]),
        [],
        Reading.batches,
    )
    monkeypatch.setattr(Reading, "batches", lambda reading: passes.append(1) or batches(reading))

    def surveyed(**options):
        told = []
        return survey(
            Corpus(Source(str(file), options=ReadOptions(**options), listener=told.append)), CorpusSettings()
        ), told

    first = surveyed()
    assert (surveyed(), len(first[1]), len(passes)) == (first, 1, 1)
    surveyed(prose=True)
    assert len(passes) == 2
    file.write_text(file.read_text().replace("e", "a"))
    os.utime(file, (1, 1))
    assert surveyed()[0].digest != first[0].digest


def test_a_large_file_of_vectors_is_not_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "LEAST_BYTES", 1000)
    np.save(file := tmp_path / "v.npy", np.random.default_rng(0).normal(size=(300, 4)))
    first = vector_files.Vectors.open(str(file))
    monkeypatch.setattr(vector_files, "_read", lambda *_: pytest.fail("it was read again"))
    again = vector_files.Vectors.open(str(file))
    assert (len(again), again.width, again.digest()) == (300, 4, first.digest())


def test_duplicates_are_estimated_in_a_large_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus_stage, "_COUNTED", 3000)
    file = write_lines(tmp_path / "c.txt", [f"sentence {number % 6000}" for number in range(12_000)])
    summary = build_through(builder_for(file, tmp_path), "corpus").corpus.summary()
    assert summary["duplicates_estimated"]
    assert summary["duplicates"] == pytest.approx(6000, rel=0.1)
