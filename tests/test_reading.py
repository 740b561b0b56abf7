import bz2
import gzip
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import NloError
from nlo_core.corpus.reading import MAX_LINE_CHARACTERS, Source
from nlo_core.corpus.text import clean, split_words

LINES = ["Café au lait, s'il vous plaît.", "NA", "007", "猫が好き 🐈", '=SUM(A1) <b>"quoted"</b>']
TEXT = "\n".join(LINES) + "\n"


def read(tmp_path, data, name="corpus.txt", **options):
    (tmp_path / name).write_bytes(data)
    return list(Source(str(tmp_path / name), **options).sentences())


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        TEXT.rstrip(),
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \n\n\t"),
        TEXT.replace(" ", "\xa0"),
        TEXT.replace(" ", "\u2028"),
        TEXT.replace(" ", " \x0c\x85"),
        unicodedata.normalize("NFD", TEXT),
        TEXT + "\x1a",
    ],
)
def test_ordinary_variation_reads_the_same(tmp_path, saved):
    assert read(tmp_path, saved.encode()) == LINES


@pytest.mark.parametrize(("name", "pack"), [("a.txt.gz", gzip.compress), ("my [file].BZ2", bz2.compress)])
def test_compressed_files(tmp_path, name, pack):
    assert read(tmp_path, pack(TEXT.encode()), name) == LINES
    with pytest.raises(NloError, match="Cannot read"):
        read(tmp_path, pack(TEXT.encode())[:-20], name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_or_refused(tmp_path, encoding):
    data = LINES[0].encode(encoding)
    assert read(tmp_path, data, encoding=encoding) == LINES[:1]
    with pytest.raises(NloError, match=r"corpus\.txt.*--encoding"):
        read(tmp_path, data)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"a\n" + b"x" * (MAX_LINE_CHARACTERS + 1), {}, "Line 2 .* limit"),
        ("plain".encode("utf-16-le"), {}, "--encoding"),
        (b"a", {"encoding": "klingon"}, "not a known text encoding"),
        (b"id,text\n1,a", {"name": "table.CSV"}, "plain text"),
    ],
    ids=["long line", "NUL", "unknown encoding", "table"],
)
def test_refusals(tmp_path, data, options, message):
    with pytest.raises(NloError, match=message):
        read(tmp_path, data, **options)


def test_the_protocols_words():
    assert split_words("Don’t  stop: Zoë's 3.5kg, हिंदी 猫が!") == [
        *["don", "'t", "stop", ":", "zoë", "'s", "3", ".", "5kg", ",", "हिंदी", "猫", "が", "!"]
    ]


@given(st.text())
def test_cleaning_gives_one_line_and_is_final(text):
    cleaned = clean(text)
    assert len(cleaned.splitlines()) <= 1
    assert clean(cleaned) == cleaned


@given(st.text())
def test_words_survive_being_written_out(text):
    words = split_words(text)
    assert split_words(" ".join(words)) == words
    assert " ".join(words).split() == words
