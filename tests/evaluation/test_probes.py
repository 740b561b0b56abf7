import json

import numpy as np
import pytest
import torch
from glue import write_glue
from harness import real_corpus, write_lines

from nlo_core import NloError
from nlo_core.encoders.words import WordVectors
from nlo_core.evaluation.probes.analogies import read_analogies, score_analogies
from nlo_core.evaluation.probes.glue_files import read_glue
from nlo_core.evaluation.probes.glue_scores import measure
from nlo_core.evaluation.probes.linear import probe_frozen
from nlo_core.events import ignore
from nlo_core.storage.location import Location
from ray_jobs.tracking import store


@pytest.fixture
def glue(tmp_path):
    return write_glue(tmp_path / "glue")


class Telling:
    """Its vector is the class that the sentence names."""

    def encode(self, sentences):
        return np.eye(3, dtype=np.float32)[[int(sentence.split()[-3]) for sentence in sentences]]


class Blind:
    def encode(self, sentences):
        return np.ones((len(sentences), 3), np.float32)


class TellingInOneLayer(Telling):
    mix = np.ones(3, np.float32) / 3

    def layers(self, sentences):
        noise = np.random.default_rng(0).normal(size=(2, len(sentences), 3)).astype(np.float32)
        return np.stack([noise[0], self.encode(sentences), noise[1]], 1)


def probed(encoder, folder, *tasks):
    datasets = read_glue(Location.parse(folder), tasks, 1000)
    return {row["task"]: row for dataset in datasets for row in probe_frozen(encoder, dataset, ignore)[0]}


def test_all_nine_tasks_and_the_diagnostic_set_have_their_own_metrics(glue):
    rows = probed(Telling(), glue)
    rows["STS-B"]["scores"].pop("cosine_spearman")
    accuracy, matthews = {"accuracy": 1}, {"matthews": 1}
    assert {name: row["scores"] for name, row in rows.items()} == {
        **dict.fromkeys(["SST-2", "MNLI-matched", "MNLI-mismatched", "QNLI", "RTE", "WNLI"], accuracy),
        **dict.fromkeys(["CoLA", "diagnostic", "diagnostic/Logic"], matthews),
        **dict.fromkeys(["MRPC", "QQP"], accuracy | {"f1": 1}),
        "STS-B": pytest.approx({"pearson": 1, "spearman": 1}, abs=1e-3),
    }


def test_an_encoder_that_knows_nothing_scores_by_chance(glue):
    rows = probed(Blind(), glue, "cola", "sst2", "STS-B")
    assert (rows["CoLA"]["scores"], rows["SST-2"]["scores"]) == ({"matthews": 0}, {"accuracy": 0.5})
    assert set(rows["STS-B"]["scores"].values()) == {None}


def test_the_metrics_equal_their_definitions():
    truth, found = np.array([1.0, 1, 1, 0, 0, 0, 0]), np.array([1, 1, 0, 1, 1, 0, 0])
    assert measure("f1", truth, found) == pytest.approx(4 / 7)
    assert measure("matthews", truth, found) == pytest.approx(np.corrcoef(truth, found)[0, 1])
    assert measure("spearman", np.arange(5.0), np.arange(5.0) ** 9) == pytest.approx(1)
    assert measure("pearson", np.arange(5.0), np.arange(5.0) ** 9) < 0.8


@pytest.mark.parametrize("task", ["SST-2", "STS-B"])
def test_a_probe_learns_which_layer_to_use(glue, task):
    weights = torch.tensor(probed(TellingInOneLayer(), glue, task)[task]["mix"]).softmax(0)
    assert weights[1] > 0.7


def test_a_file_as_windows_saves_it_reads_the_same(glue):
    clean = read_glue(Location.parse(glue / "RTE"), [], 20)
    assert len(clean[0].train) == 20
    for file in (glue / "RTE").iterdir():
        file.write_bytes((file.read_text() + "\t\t\t\n").replace("\n", "\t\r\n").encode("utf-8-sig"))
    assert read_glue(Location.parse(glue), ["rte"], 20) == clean


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("\t", ",", "lacks RTE's column 'sentence1'"),
        ("\tentailment", "\tyes", "Line 3 .* 'yes', which is not one of"),
        ("row 4\t", "row 4 ", "Line 6 .* 4 columns"),
        ("\tentailment", "\tnot_entailment", "all have one label"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(glue, old, new, words):
    (file := glue / "RTE/train.tsv").write_text(file.read_text().replace(old, new))
    with pytest.raises(NloError, match=words):
        read_glue(Location.parse(glue), [], 1000)


@pytest.mark.parametrize(("option", "file"), [("--glue", "RTE/dev.tsv"), ("--analogies", "questions.txt")])
def test_a_file_in_another_encoding_is_refused_with_advice_that_works(nlo, trained, glue, option, file):
    (glue / file).write_text("a b c d\n", encoding="utf-16")
    nlo("probe", trained, option, glue if option == "--glue" else glue / file).refused(file, "Save it as UTF-8")


def test_the_released_files_have_their_published_sizes():
    sizes = {
        each.task.name: (len(each.train), len(each.dev[each.task.name]))
        for each in read_glue(Location.parse(real_corpus("glue")), [], 10**6)
    }
    assert sizes == {
        "CoLA": (8551, 1043),
        "SST-2": (67349, 872),
        "MRPC": (3668, 408),
        "STS-B": (5749, 1500),
        "RTE": (2490, 277),
    }


@pytest.mark.parametrize("seed", range(3))
def test_the_analogy_score_equals_gensims(tmp_path, seed):
    gensim, rng = pytest.importorskip("gensim"), np.random.default_rng(seed)
    # Word w{i}x{j} lies near stem i plus ending j. Some have a second spelling.
    grid = rng.normal(size=(9, 1, 6)) + rng.normal(size=(1, 4, 6)) + 0.5 * rng.normal(size=(9, 4, 6))
    words = [f"w{i}x{j}" for i in range(9) for j in range(4)] + [f"W{i}X0" for i in range(9)]
    vectors = np.concatenate([grid.reshape(36, 6), grid[:, 0] + 0.3 * rng.normal(size=(9, 6))]).astype(np.float32)
    questions = [
        f"W{a}x{c} w{a}x{d} w{b}x{c} w{b}x{d}"
        for a, b, c, d in rng.integers([10, 10, 4, 4], size=(400, 4))
        if a != b and c != d
    ]
    file = write_lines(tmp_path / "questions.txt", [": one", *questions[:100], ": two", *questions[100:]])
    theirs = gensim.models.KeyedVectors(6)
    theirs.add_vectors(words, vectors)
    accuracy, sections = theirs.evaluate_word_analogies(str(file))
    rows = score_analogies(WordVectors(words, vectors), read_analogies(Location.parse(file)))["rows"]
    expected = [(len(each["correct"]), len(each["correct"] + each["incorrect"])) for each in sections]
    assert [(row["correct"], row["covered"]) for row in rows] == expected
    assert 0.1 < rows[-1]["accuracy"] == accuracy < 0.9
    assert rows[-1]["coverage"] == expected[-1][1] / len(questions) < 1


def test_the_command_prints_and_logs_what_it_finds(nlo, trained, glue, tmp_path):
    file = write_lines(tmp_path / "questions.txt", [": a<b>=", "the\ta\tis\tthat", "", "the a is zebra"])
    uri = f"sqlite:///{tmp_path}/m.db"
    command = ["probe", trained, "--glue", glue, "--tasks", "STS-B,mrpc", "--analogies", file, "--tracking-uri", uri]
    found = json.loads(nlo(*command, "--json").ok().out)
    assert [row["task"] for row in found["glue"]["rows"]] == ["MRPC", "STS-B"]
    logged = store.open_store(uri).get_run(found["mlflow_run"]).data
    assert logged.params["encoder"] == "gru"
    assert logged.metrics["glue/MRPC/f1"] == found["glue"]["rows"][0]["scores"]["f1"]
    assert logged.metrics["analogies/all/coverage"] == 0.5
    assert "cosine_spearman" in nlo(*command).ok().out


def test_mistakes_are_refused(nlo, trained, glue, tmp_path):
    nlo("probe", trained).refused("--glue DIR")
    nlo("probe", trained, "--glue", tmp_path).refused("no folder for CoLA")
    nlo("probe", trained, "--glue", glue, "--tasks", "SNLI").refused("no task 'SNLI'")
    nlo("probe", trained, "--glue", glue, "--fine-tune").refused("from the hub")
    nlo("probe", trained, "--glue", glue, "--every-encoder").refused("for a sweep")
    nlo("probe", trained, "--analogies", write_lines(tmp_path / "a.txt", ["a b c"])).refused("Line 1", "3 words")
    (glue / "RTE/dev.tsv").unlink()
    nlo("probe", trained, "--glue", glue).refused("RTE needs", "dev.tsv")
