"""The files that WMT and BookCorpus come in. `data/inputs/wmt` has a small one of each kind."""

import io
import json
import tarfile

import pyarrow as pa
import pytest
from harness import DATA, write_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.corpus.text import clean, protocol_words, split_words
from nlo_core.corpus.text_arrays import words_of

WMT = DATA / "inputs/wmt"
PLAIN = (WMT / "plain.en").read_text().splitlines()
WITH_STRAY_CR = [*PLAIN[:2], f"{PLAIN[2]} Fewer still had understood it.", *PLAIN[3:]]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["cr.en"], WITH_STRAY_CR),
        (["cr.tsv", "--column", 2], WITH_STRAY_CR),
        (["bpe.en"], [line.replace(".", " .") for line in PLAIN]),
        (["europarl.txt"], ["Opening of the sitting", *PLAIN]),
        (["translation_dicts.csv"], PLAIN),
        (["newstest.en-de.xml", "--column", "en"], PLAIN),
        (["newstest.en-de.xml", "--column", "src"], PLAIN),
        (["books.tar.bz2"], PLAIN),
        (["books.tar.bz2/*_p2.txt"], PLAIN[6:]),
    ],
)
def test_each_kind_gives_its_sentences(nlo, arguments, expected):
    assert nlo("inspect", WMT / arguments[0], *arguments[1:], "--sentences").ok().lines == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("One cat.\rTwo cats.\rThree cats.\r", ["One cat.", "Two cats.", "Three cats."]),
        ("One\rcat.\r\nTwo cats.\r\r\nThree cats.", ["One cat.", "Two cats.", "Three cats."]),
        ("One\rcat\rsat.\n", ["One cat sat."]),
        ("What the f@@ is that?\nA cat.\n", ["What the f@@ is that?", "A cat."]),
        ("<!-- a note -->\n<transcript>Hello one.\n</p></doc>\n", ["Hello one."]),
        ('<seg id="1"> Hello you. </seg>\n', ["Hello you."]),
        ("▁The ▁harb our ▁re opened .\n", ["The harbour reopened."]),
        ("a well ##AT##-##AT## known plan\n@@ -1 +1 @@\n", ["a well-known plan", "@@ -1 +1 @@"]),
        (
            "<url>http://ted.com/1</url>\n<talkid>1</talkid>\nI love <b>it</b>.\n<unk>\n</doc>\n",
            ["I love <b>it</b>.", "<unk>"],
        ),
        ('<?xml version="1.0"?>\n<mteval>\n<srcset setid="a">\n<seg id="1"> A talk. </seg>\n</srcset>\n', ["A talk."]),
    ],
)
def test_others_of_those_kinds(read, content, expected):
    assert [record.text for record in read("a.en", content)] == expected


def test_a_line_of_unknown_words_is_a_sentence(nlo, tmp_path):
    (tmp_path / "ptb.txt").write_text("the cat\n<unk> <unk>\n<UNK>\n<P>\n")
    assert nlo("inspect", tmp_path / "ptb.txt", "--sentences").ok().out == "the cat\n<unk> <unk>\n<UNK>\n"


def test_lines_of_markup_are_counted(nlo):
    assert json.loads(nlo("inspect", WMT / "europarl.txt", "--json").ok().out)["dropped"]["markup"] == 5
    sentences = nlo("inspect", WMT / "markdown_books.jsonl", "--prose", "--sentences").ok().lines
    assert set(sentences) - set(PLAIN) == {
        *("By Jo Sample", "Smashwords Edition", "_It was late_ , she thought.", "**Nobody** came.")
    }


def test_what_cannot_be_read_is_refused_with_its_cause(nlo, tmp_path):
    nlo("inspect", WMT / "newstest.en-de.xml").refused("'src.en', 'ref.A.de'", "--column")
    nlo("inspect", WMT / "long_window.jsonl.zst").refused("long window")
    (tmp_path / "cut.xml").write_text((WMT / "newstest.en-de.xml").read_text()[:-30])
    nlo("inspect", tmp_path / "cut.xml", "--column", "en").refused("not valid XML")
    assert "subword pieces" in nlo("inspect", write_lines(tmp_path / "a.txt", ["the harb ##our"] * 5)).ok().err


@pytest.mark.parametrize(("name", "mode"), [("a.tar", "w"), ("a.tgz", "w:gz"), ("a.tar.xz", "w:xz"), ("b.tar", "w:gz")])
def test_a_tar_file_is_read_in_the_order_of_its_names_and_refused_if_cut_short(nlo, tmp_path, name, mode):
    with tarfile.open(tmp_path / name, mode, format=tarfile.GNU_FORMAT) as archive:
        for member, line in {"./b/2.txt": PLAIN[1], "./b/._2.txt": "hidden", "./b/1.txt": PLAIN[0]}.items():
            header = tarfile.TarInfo(member)
            header.size = len(line)
            archive.addfile(header, io.BytesIO(line.encode()))
    assert nlo("inspect", tmp_path / name, "--sentences").ok().lines == PLAIN[:2]
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: min(2 * tarfile.BLOCKSIZE, len(whole) // 2)])
    nlo("inspect", tmp_path / name).refused("cut short")


def test_scores_do_not_depend_on_how_the_text_was_tokenised(nlo):
    files = WMT / "natural.txt", WMT / "treebank.txt"
    scores = [
        nlo("score", samples, "--reference", reference, "--json").ok().out for samples in files for reference in files
    ]
    assert len(set(scores)) == 1
    assert "two spellings" in nlo("inspect", *files).ok().err
    assert [nlo("inspect", file).ok().err for file in files] == ["", ""]


@pytest.mark.parametrize(
    "tokenised",
    [
        "`` we can not go -lrb- it 's late -rrb- , he did n't wan na ... ''",
        "\" We cannot go ( it 's late ) , he didn 't wanna ... \"",
        "\" we cannot go ( it ' s late ) , he didn ' t wanna . . . \"",
    ],
)
def test_every_tokenisers_spelling_gives_the_same_words(tokenised):
    natural = protocol_words("“We cannot go (it’s late), he didn’t wanna…”")
    assert protocol_words(tokenised) == natural
    assert protocol_words(" ".join(split_words(tokenised))) == natural, "as a model of whole words writes it"


PIECES = [*"'`’“…-  ", "n", "N", "t", "s", "é", "can", "not", "gon", "na", "got", "ta", "lem", "me", "LRB", "rsb"]
PIECES += ["\u2014", "\\", "/", "is"]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join).map(clean))
def test_an_array_is_respelt_as_one_sentence_is(text):
    assert words_of(pa.array([text])).to_pylist() == [protocol_words(text)]
