"""Personal values: which are replaced before training, and which the filter keeps out of what is written."""

import gzip
import json
import re

import pyarrow as pa
import pytest
from harness import DATA, build_through, builder_for, demo_lines, real_corpus, verdicts, write_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.corpus.personal.names import NameRule
from nlo_core.corpus.personal.output_filter import OutputFilter
from nlo_core.corpus.personal.values import find_values, values_in
from nlo_core.corpus.shards import read_shard, sample_texts, shard_names
from nlo_core.corpus.splits import SPLITS
from nlo_core.storage.location import Location

SPLIT = {"corpus.reference_share": 0.05}
NOT_NAMES = DATA / "inputs/wmt/not_names.txt.gz"


@pytest.mark.parametrize(
    "marked",
    [
        "Write to <a.b+c@d-e.co.uk>, or ring <(020) 7946-0958>.",
        "Card <4539 1488 0343 6467>, <4539148803436467> and <GB29NWBK60161331926819>.",
        "Pay into <DE44 5001 0517 5407 3249 31> or account no. <12 34 56 78>.",
        "mail <advocacy @ sba.gov> or <jo @ mail . com> , or call <( 202 ) 205-6936> .",
        "Desk: <+41 (0)96 471 07 95> Fax: <345-899-3560x4587> Mobile: <723 813 266>",
        "His social security number is <853-37-1694>, and his order is ORD<12345678>.",
        "Card <4111111111111111> $20, or <555-123-4567> $5 a minute. Use <4111-1111-1111-1111> 12/25.",
        "Smith Law <555\u2013123\u20134567>, <+1.5551234567>, <5551234567>,<5559876543> or call <2125551000>.",
        "call <( 555 ) 123 - 4567> or <-lrb- 555 -rrb- 123-4567> . Tel. <030 / 123 456 78>",
        "Ask <jo ( at ) mail.org>, <jo[at]mail[dot]co[dot]uk> or <Jo [ AT ] mail ( dot ) com> about SETI ( at ) Home.",
        "Ask (tel: <(1) 234 5500> for fares, or <(1) 234 5400> for times).",
        "The classes are (1) 100-1000 and (2) 500-5000, for ISIN: DE0001234567 or ISIN code FR0000123456.",
        "The debt is 1234567,89 euros, ECU 1250500 or 1500250 yen, by 12345678 votes in case no. 1234567.",
        "We take into account 12 345 678 people, and i was @ amazon.com for ISBN-13: 9780306406157.",
        "On 2024-01-31 I paid 1,250,000 or 12345.67 for 1990-1995, in 3 parts of 250.",
        "The euro closed at 1.1305 (1.1268) dollars, or $1.1305, with 493 771 159 shares.",
        "We gave EUR 11 785 377, $1234567 and 7654321 euros to 4 000-5 000 firms in 20092011.",
        "See Regulation (EC) No 1049/2001, A6-0361-2007 and COM(2006) 367 - C5-0607/2003 2000/0115(COD).",
        "Resolution 1244 (1999), budget item 10 04 04 02 and patent 5123456 apply.",
        "She won 0-6 6-3 7-5 6-2 6-1, with totals of 36-81 24-35 104.",
        "Read https://example.org/news/12345678 or follow @jo.doe today.",
    ],
)
def test_a_value_is_found_only_where_its_pattern_is_certain(marked):
    text = marked.replace("<", "").replace(">", "")
    assert [text[value.start : value.end] for value in values_in(text)] == re.findall("<(.*?)>", marked)


@given(st.lists(st.sampled_from([*"0123456789", "00", "417", *" -.()+x@", "tel ", "GB29", "a.org", "at"])).map("".join))
def test_the_quick_search_over_an_array_finds_what_the_search_of_one_sentence_does(text):
    assert [value for _, _, values in find_values(pa.array([text])) for value in values] == values_in(text)


@pytest.fixture(scope="module")
def output_filter():
    subjects = [f"Then Mr Barroso and Sherlock Holmes told John Major {line}" for line in verdicts(20)]
    subjects += [f"The French Prime Minister in New York {line}" for line in verdicts(20)]
    return OutputFilter(NameRule.fit(pa.array([*demo_lines(300), *subjects, "We met Maria Keller."])))


@pytest.mark.parametrize(
    "marked",
    [
        "The letter came from <Maria Keller> yesterday.",
        "Please call <Dr. Xqal> or <Maika van de Noort>.",
        "Hello, I am <Mohmad R. Vizirov> from France.",
        "<Zorvan Quillfeather>'s dog met <Mr Brown> and <John Holmes>.",
        "my name is <priya raman>",
        "THE OWL MOCKS <PRIYA RAMAN>",
        "Why is <Katrine> so quick?",
        "Mr Barroso met Sherlock Holmes and John Major.",
        "The French government will send it to Portugal on Monday.",
        "His voice was harsh, and the Prime Minister flew to New York.",
    ],
)
def test_a_name_is_refused_unless_many_sentences_have_it(output_filter, marked):
    text = marked.replace("<", "").replace(">", "")
    assert output_filter.redacted([text]) == [re.sub("<.*?>", "[name]", marked)]


@pytest.mark.parametrize("ending", [".", " on 020 7946 0958 or jo@mail.org."])
def test_a_name_in_many_copies_of_one_sentence_is_rare(tmp_path, ending):
    lines = [*demo_lines(300), *[f"Please call Maria Keller{ending}"] * 40]
    plan = build_through(builder_for(write_lines(tmp_path / "c.txt", lines), tmp_path / "cache", SPLIT), "corpus")
    assert OutputFilter.load(plan.corpus.part).passes(["Please call Maria Keller."]) == [False]
    assert sum("Keller" in text for text in sample_texts(plan.corpus.folder, "train", 1000)) == 40


def test_a_text_may_have_the_values_of_its_own_source(output_filter):
    text = "Maria Keller is on 020 7946 0958 and jo@mail.org."
    assert output_filter.redacted(["Ask jo@mai or user@example.com."]) == ["Ask [address] or user@example.com."]
    sources = ["jo@mail.org, (020) 7946-0958, maria keller", "Maria"]
    assert output_filter.redacted([text, text], sources) == [text, "[name] is on [number] and [address]."]


def test_refused_lines_are_drawn_again_and_counted(output_filter):
    def redraw(rows, attempt):
        return ["It is Maria Keller." if row or not attempt else "It is clean." for row in rows]

    samples = output_filter.redrawn(["Ask Dr. Xqal.", "Ask Dr. Xqal.", "Ask me."], redraw)
    assert (samples.lines, samples.refused) == (["It is clean.", "It is [name].", "Ask me."], 2)


WORDS = st.sampled_from(["Mr", ".", "B.", "Maria", "Keller", "Xqal", "van", "the", "é", "", "a@b.org", "\n", "Holmes"])


@given(st.lists(st.lists(WORDS).map(" ".join), max_size=5))
def test_a_sentence_is_judged_alike_alone_and_among_others(output_filter, texts):
    assert output_filter.redacted(texts) == [output_filter.redacted([text])[0] for text in texts]


def test_the_stored_filter_holds_no_rare_name_and_judges_as_before(output_filter, tmp_path):
    output_filter.save(Location.parse(tmp_path))
    stored = b" ".join(file.read_bytes() for file in tmp_path.iterdir()).lower()
    assert (b"keller" in stored, b"maria" in stored, b"mr barroso" in stored) == (False, False, True)
    texts = ["We met Maria Keller.", "We met Mr Barroso.", "we met priya raman"]
    assert OutputFilter.load(Location.parse(tmp_path)).passes(texts) == [False, True, False]


def stored_texts(file, cache):
    folder = build_through(builder_for(file, cache), "corpus").corpus.folder
    rows = (row for name in shard_names(folder, *SPLITS) for row in read_shard(folder / name).to_pylist())
    return [row["text"] for row in sorted(rows, key=lambda row: row["id"])]


def test_training_sees_places_titles_names_and_rates_as_they_are(nlo, tmp_path):
    lines = gzip.decompress(NOT_NAMES.read_bytes()).decode().splitlines()
    assert stored_texts(NOT_NAMES, tmp_path) == nlo("inspect", NOT_NAMES, "--sentences").ok().lines == lines
    assert nlo("inspect", NOT_NAMES, "--changes").ok().out == ""


def test_inspect_shows_the_very_text_that_every_split_gets(nlo, tmp_path):
    lines = [
        f"{line} Ring 020 7946 0958 or jo@mail.org." if row % 3 else line for row, line in enumerate(verdicts(300))
    ]
    file = write_lines(tmp_path / "c.txt", ["", "a " * 60, *lines])
    seen = nlo("inspect", file, "--sentences").ok().lines
    assert stored_texts(file, tmp_path / "cache") == seen
    assert not re.search("7946 0958|mail.org", "".join(seen))
    assert json.loads(nlo("inspect", file, "--json").ok().out)["replaced"] == dict.fromkeys(
        ["sentences", "emails", "numbers"], 200
    )
    changes = nlo("inspect", file, "--changes").ok().lines
    assert (len(changes), changes[:3]) == (600, [f"{file}, row 4", f"- {lines[1]}", f"+ {seen[1]}"])
    assert nlo("inspect", file, "--sentences", "--keep-personal").ok().lines == lines


@pytest.mark.parametrize(
    "name",
    ["europarl/europarl-2004.en.gz", "news/news.en-00000.txt.gz", "bookcorpus_sample.txt", "banking77/train.csv"],
)
def test_hardly_a_sentence_of_public_text_changes(nlo, name):
    found = json.loads(nlo("inspect", real_corpus(name), "--json").ok().out)
    assert found["replaced"]["sentences"] <= 0.003 * found["sentences"]
