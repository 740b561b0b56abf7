"""`nlo inspect`, and the folders, archives and data sets that a corpus may be."""

import gzip
import json
import os
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import build_through, builder_for, demo_lines, flags, real_corpus, run_nlo, write_lines

from nlo_core.corpus.reading import inspection
from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.corpus.splits import SPLITS


@pytest.fixture
def inspect(nlo):
    return lambda *arguments: json.loads(nlo("inspect", *arguments, "--json").ok().out)


@pytest.fixture
def folder(tmp_path):
    (root := tmp_path / "my [odd] données*" / "part=1").mkdir(parents=True)
    write_lines(root / "b.TXT", ["Two."])
    (root.parent / "a.txt.gz").write_bytes(gzip.compress(b"One.\n"))
    with zipfile.ZipFile(root / "c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/four.jsonl", '{"text": "Four."}')
        archive.writestr("data/3.csv", "text\nThree.")
        archive.writestr("__MACOSX/data/._3.csv", b"\0\5")
    for clutter in ("README.md", ".DS_Store", "cover.png"):
        (root / clutter).write_bytes(b"\0")
    (root / "run").mkdir()
    (root / "run/run.json").write_text("{}")
    return root.parent


def test_a_folder_is_read_in_order_and_says_what_it_leaves(nlo, folder):
    outcome = nlo("inspect", folder, "--sentences").ok()
    assert outcome.lines == ["One.", "Two.", "Three.", "Four."]
    assert all(name in outcome.err for name in ("README.md", "cover.png", "run/ (a run)"))


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        ("*.gz", ["One."]),
        ("*/*.TXT", ["Two."]),
        ("**/[ab].*", ["One.", "Two."]),
        ("part=1/c.zip", ["Three.", "Four."]),
        ("part=1/c.zip/data/*.jsonl", ["Four."]),
    ],
)
def test_patterns_and_paths_into_archives(nlo, folder, monkeypatch, pattern, lines):
    assert nlo("inspect", folder / pattern, "--sentences").ok().lines == lines
    monkeypatch.chdir(folder)
    assert nlo("inspect", pattern, "--sentences").ok().lines == lines


def test_what_names_no_corpus_is_refused(nlo, folder, tmp_path):
    nlo("inspect", folder / "*.csv").refused("no file that matches")
    nlo("inspect", folder / "absent/a.txt").refused("no file at")
    (empty := tmp_path / "empty").mkdir()
    nlo("inspect", empty).refused("holds no")
    (cut := tmp_path / "cut.zip").write_bytes((folder / "part=1/c.zip").read_bytes()[:-40])
    nlo("inspect", cut).refused("cut.zip", "cut short")
    nlo("inspect", folder / "a.txt.gz", "--label-column", "label").refused("a.txt.gz", "no column 'label'")


@pytest.mark.parametrize(
    ("names", "options", "labels"),
    [
        (["sentiment.dev.0", "sentiment.dev.1"], [], ["negative", "positive"]),
        (["sentiment.dev.0", "sentiment.dev.1"], ["--label-column", "@none"], []),
        (["polarity.neg", "polarity.pos"], [], ["neg", "pos"]),
        (["shard.0", "shard.1", "shard.2"], [], []),
        (["Sport.txt", "arts.txt"], ["--label-column", "@file"], ["sport", "arts"]),
        (["x/1.txt", "y/1.txt"], ["--label-column", "@folder"], ["x", "y"]),
    ],
)
def test_a_file_for_each_label(inspect, tmp_path, names, options, labels):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_lines(tmp_path / name, ["A sentence."])
    assert inspect(tmp_path, *options)["labels"] == dict.fromkeys(labels, 1)
    assert inspect(*(tmp_path / name for name in names), *options)["labels"] == dict.fromkeys(labels, 1)


def test_it_shows_what_training_gets(nlo, inspect, tmp_path):
    lines = demo_lines(400)
    file = write_lines(tmp_path / "c.txt", [*lines, "", "word " * 51, lines[0].upper()])
    found, plan = inspect(file), build_through(builder_for(file, tmp_path), "corpus")
    folder, summary = plan.corpus.folder, plan.corpus.summary()
    rows = pa.concat_tables(read_shard(folder / name) for name in shard_names(folder, *SPLITS)).sort_by("id")
    assert nlo("inspect", file, "--sentences").ok().lines == rows["text"].to_pylist()
    assert (found["sentences"], found["duplicates"], found["sampled"]) == (401, summary["duplicates"], False)
    assert (found["rows"], found["dropped"]["empty"], found["dropped"]["too_long"]) == (403, 1, 1)
    assert "1 empty, 1 too long" in nlo("inspect", file).ok().out
    assert inspect(file, "--set", "corpus.max_words=51")["sentences"] == 402


@pytest.mark.parametrize("limit", ["WHOLE_BYTES", "WHOLE_SENTENCES"])
def test_a_large_corpus_is_sampled_and_says_so(nlo, inspect, corpus, monkeypatch, limit):
    monkeypatch.setattr(inspection, limit, 100)
    monkeypatch.setattr(inspection, "SAMPLE_SENTENCES", 100)
    found = inspect(corpus, corpus)
    assert (found["sampled"], found["sentences"]) == (True, 100)
    assert "The corpus is large" in nlo("inspect", corpus).ok().out
    assert len(nlo("inspect", corpus, "--sentences").ok().lines) == 800


def test_every_command_reads_a_table_as_it_reads_the_same_text(nlo, corpus, trained, tmp_path):
    lines = corpus.read_text().splitlines()
    pq.write_table(pa.table({"a": lines[::-1], "b": lines}), table := tmp_path / "t.parquet")
    for command in (
        lambda file: ["score", corpus, "--reference", file],
        lambda file: ["reconstruct", trained, file],
        lambda file: ["train", file, "--out", trained, *flags(), "--dry-run"],
        lambda file: ["sweep", file, "--out", trained, *flags(), "--space", "noise", "--dry-run"],
    ):
        assert nlo(*command(table), *["--column", "B"]).ok().out == nlo(*command(corpus)).ok().out


def test_prose_draws_one_warning_that_names_the_option(nlo, tmp_path):
    lines = demo_lines(1500)
    file = write_lines(tmp_path / "c.txt", [" ".join(lines[at : at + 4]) + " " + lines[0] for at in range(0, 1500, 4)])
    options = ["--out", tmp_path / "run", "--set", "corpus.max_words=99", "--dry-run"]
    assert nlo("train", file, *options).ok().err.count("Add --prose") == 1
    assert "--prose" not in nlo("train", file, *options, "--prose").ok().err


def test_labels_and_documents_reach_the_shards(tmp_path):
    lines = demo_lines(300)
    for label, own in (("pos", lines[:100]), ("neg", lines[100:])):
        write_lines(tmp_path / f"x.{label}", own)
    documents = "".join(
        f"<doc><seg>{a}</seg><seg>{b}</seg></doc>\n" for a, b in zip(lines[::2], lines[1::2], strict=True)
    )
    (tmp_path / "y.sgm").write_text(documents)

    def rows(pattern):
        folder = build_through(builder_for(tmp_path / pattern, tmp_path / "cache"), "corpus").corpus.folder
        return pa.concat_tables(read_shard(folder / name) for name in shard_names(folder, *SPLITS)).sort_by("id")

    assert rows("x.*")["label"].to_pylist() == ["neg"] * 200 + ["pos"] * 100
    assert rows("y.sgm").select(["document", "position"]).to_pylist() == [
        {"document": at // 2, "position": at % 2} for at in range(300)
    ]


def test_the_named_data_sets_load_from_the_hubs_cache(tmp_path):
    def store(name, path, table):
        repository = tmp_path / f"datasets--{name.replace('/', '--')}"
        (file := repository / "snapshots" / ("0" * 40) / path).parent.mkdir(parents=True, exist_ok=True)
        (repository / "refs/refs/convert").mkdir(parents=True, exist_ok=True)
        for branch in ("main", "refs/convert/parquet"):
            (repository / "refs" / branch).write_text("0" * 40)
        pq.write_table(table, blob := tmp_path / f"blob{len(list(tmp_path.iterdir()))}")
        file.symlink_to(blob)

    classes = {"label": {"names": ["entailment", "neutral", "contradiction"], "_type": "ClassLabel"}}
    snli = pa.table({"premise": ["A cat sits.", "Who?"], "hypothesis": ["It runs.", "Me."], "label": [2, -1]})
    snli = snli.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": classes}})})
    store("stanfordnlp/snli", "plain_text/train-00000-of-00001.parquet", snli)
    store("stanfordnlp/snli", "plain_text/test-00000-of-00001.parquet", snli)
    for number in range(2):
        wmt = pa.table({"translation": [{"de": "Es ist sehr gut.", "en": f"It is good {number}."}]})
        store("wmt/wmt15", f"de-en/train-0000{number}-of-00002.parquet", wmt)

    def offline(*arguments):
        variables = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
        return run_nlo("inspect", *arguments, env=os.environ | variables, cwd=tmp_path)

    found = json.loads(offline("snli", "--label-column", "label", "--given-column", "hypothesis", "--json").ok().out)
    assert found["examples"] == [{"text": "A cat sits.", "label": "contradiction", "given": "It runs."}]
    assert found["dropped"]["unlabelled"] == 1
    assert offline("wmt15", "--sentences").ok().lines == ["It is good 0.", "It is good 1."]
    whole, converted = "hf://datasets/stanfordnlp/snli", ("refs/convert/parquet", "refs%2Fconvert%2Fparquet")
    parts = [f"{whole}@{branch}/plain_text/test-*" for branch in converted]
    assert len(offline(whole, *parts, "--sentences").ok().lines) == 8 + 4 + 4
    offline("hf://datasets/nobody/nothing").refused("Cannot download hf://datasets/nobody/nothing")


@pytest.mark.parametrize(
    ("name", "rows", "sentences"),
    [
        ("amazon", 3000, 3000),
        ("senticap", 8869, 8869),
        ("snli/snli_1.0_dev.jsonl.gz", 10_000, 20_000),
        ("wmt", 15_817, 15_817),
        ("glue/CoLA/train.tsv", 8551, 8551),
        ("glue/MRPC/train.tsv", 3668, 7336),
        ("glue/STS-B/dev.tsv", 1500, 3000),
    ],
)
def test_published_files_have_their_published_counts(nlo, name, rows, sentences):
    outcome = nlo("inspect", real_corpus(name), "--json").ok()
    found = json.loads(outcome.out)
    assert (found["rows"], found["sentences"] + sum(found["dropped"].values())) == (rows, sentences)
    assert [line for line in outcome.err.splitlines() if "two spellings" not in line] == []
