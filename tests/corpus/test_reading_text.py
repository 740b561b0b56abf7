import bz2
import gzip
import lzma
import textwrap
import unicodedata

import pyarrow as pa
import pytest
from harness import demo_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import NloError
from nlo_core.corpus.reading import prose
from nlo_core.corpus.reading.files import MAX_LINE_CHARACTERS
from nlo_core.corpus.text import clean, split_words

LINES = ["Café au lait, s'il vous plaît.", "NA", "007", "猫が好き 🐈", '=SUM(A1) <b>"quoted"</b>']
TEXT = "\n".join(LINES) + "\n"


def texts(records):
    return [record.text for record in records]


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
def test_ordinary_variation_reads_the_same(read, saved):
    assert texts(read("corpus.txt", saved)) == LINES


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.txt.gz", gzip.compress),
        ("my [file].BZ2", bz2.compress),
        ("a.xz", lzma.compress),
        ("a.txt.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files(read, name, pack):
    assert texts(read(name, pack(TEXT.encode()))) == LINES
    with pytest.raises(NloError, match=r"Cannot read .*cut short"):
        read(name, pack(TEXT.encode())[:-20])


def test_a_truncated_archive_names_the_place(read):
    packed = gzip.compress("\n".join(demo_lines(3000)).encode())
    with pytest.raises(NloError, match=r"a\.gz past line 1,\d{3}:"):
        read("a.gz", packed[: len(packed) // 2])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_or_refused(read, encoding):
    data = LINES[0].encode(encoding)
    assert texts(read("corpus.txt", data, encoding=encoding)) == LINES[:1]
    with pytest.raises(NloError, match=r"corpus\.txt.*--encoding"):
        read("corpus.txt", data)


@pytest.mark.parametrize(
    ("name", "data", "options", "message"),
    [
        ("a.txt", "a\n" + "x" * (MAX_LINE_CHARACTERS + 1), {}, "Line 2 .* limit"),
        ("a.txt", "plain".encode("utf-16-le"), {}, "--encoding"),
        ("a.txt", "a", {"encoding": "klingon"}, "not a known text encoding"),
        ("a.XLSX", "PK", {}, "as CSV"),
        ("a.sgm", "<seg>One.</seg>\n<seg>Two.\n<seg>Three.</seg>", {}, "Line 2 .* <seg>"),
        ("a.sgm", "<srcset>\n<seg>One.</seg>\n", {}, "cut short"),
    ],
    ids=["long line", "NUL", "unknown encoding", "spreadsheet", "open segment", "half a set"],
)
def test_refusals(read, name, data, options, message):
    with pytest.raises(NloError, match=message):
        read(name, data, **options)


def test_wmts_sgml(read):
    sgml = """<srcset setid="x">
<DOC docid="a"><p>
<seg id="1"> AT&T &amp; R&copy say 1 < 2. </seg><seg id="2">A long
one.</seg>
</p></DOC>
<doc docid="b"><seg id="1"></seg><seg id="2">Last.</seg></doc>
</srcset>"""
    found = [(record.document, record.text) for record in read("test.en.SGM", sgml)]
    assert found == [(1, "AT&T & R&copy say 1 < 2."), (1, "A long one."), (2, "Last.")]
    assert read.source.dropped == {"empty": 1}


def test_moses_escapes_are_undone_only_in_moses_text(read):
    escaped = "It &apos;s &quot; A &amp; B &quot; &#91; 1 &#124; &amp;lt; &#93; ."
    assert texts(read("train.en", escaped)) == ['It \'s " A & B " [ 1 | &lt; ] .']
    mention = ["In HTML, write &amp; for an ampersand.", 'It\'s "easy".']
    assert texts(read("notes.txt", "\n".join(mention))) == mention


STORY = [
    "Mr. Holt paid $3.50 for the hour-hand of a clock, and thought that an hour and a hand were cheap.",
    '"Is that all?" he said.',
    '"I expected more.',
    'Much more."',
    "The preparations took until five.",
    "猫が好きです。",
    "Он пришёл.",
]


@pytest.mark.parametrize("width", [35, 50, 72, 10_000])
@pytest.mark.parametrize("between", ["\n", "\n\n", "\r\n\r\n  "])
def test_prose_gives_the_same_sentences_however_it_is_wrapped(read, width, between):
    paragraphs = ["Chapter I", *[textwrap.fill(" ".join(STORY), width, break_on_hyphens=False)] * 2]
    assert texts(read("novel.txt", between.join(paragraphs), prose=True)) == ["Chapter I", *STORY * 2]


def test_a_word_that_is_broken_at_a_lines_end_is_joined(read):
    wrapped = "In an hour, with one hand, the prepara-\ntions were made, and then the hour-\nhand stopped."
    (sentence,) = texts(read("novel.txt", wrapped, prose=True))
    assert "the preparations were" in sentence
    assert "the hour-hand stopped" in sentence


@pytest.mark.parametrize("width", [70, 10**7])
def test_a_book_with_no_paragraphs_is_cut_across_windows(read, width):
    lines = demo_lines(800)
    assert texts(read("book.txt", textwrap.fill(" ".join(lines), width), prose=True)) == lines


@given(st.lists(st.text("aB. !?\"'“”(。é猫\t", max_size=40), max_size=8))
def test_prose_loses_no_character(lines):
    sentences = list(prose.sentences(lines, lines))
    assert all(sentence and sentence == clean(sentence) for sentence in sentences)
    assert "".join(sentences).replace(" ", "") == "".join("".join(lines).split())


def test_running_prose_is_told_from_sentences():
    lines = demo_lines(300)
    assert prose.looks_like_prose(textwrap.wrap(" ".join(lines), 72))
    assert prose.looks_like_prose([" ".join(lines[start : start + 6]) for start in range(0, 300, 6)])
    assert not prose.looks_like_prose(lines)
    assert not prose.looks_like_prose([line.lower().rstrip(".?") for line in lines])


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
