"""The verdict over a table of scores, and the command that it suggests, pasted."""

import json
import shlex
from dataclasses import replace

import pytest
import yaml
from harness import TINY, TINY_FILE, train_here, verdicts, write_lines

from nlo_core import OutlineModel
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.evaluation.report.advice import Adviser, RunPaths
from nlo_core.evaluation.report.verdict import findings, summary
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.storage.location import Location

IMPROVING = [{"step": 50, "valid_loss": 3}, {"step": 75, "valid_loss": 2}]
OVERFITTING = [*IMPROVING, {"step": 100, "valid_loss": 2.5}]


def scores(bleu=30, lookup=20, gaussian=(60, 50), labels=(0.9, 0.95), real_fppl=40, references=1000, words=9, **usual):
    """The metrics of a good model, but for the arguments. `gaussian` is an FPPL and an RPPL; the prior has (50, 45)."""
    good = {"fppl": 30, "rppl": 50, "distinct_sentences": 1, "copy_rate": 0.01}
    rows = [
        {"system": "real", "decoding": "none", "fppl": real_fppl, "rppl": 40, "distinct_sentences": 1},
        {"system": "a control that it does not know", "decoding": "T=0.7", "fppl": 1, "rppl": 1},
        {"system": "outlines", "decoding": "T=0.7"} | good | usual,
        {"system": "outlines", "decoding": "T=1.0", "fppl": 50, "rppl": 45},
        {"system": "gaussian", "decoding": "T=1.0", "fppl": gaussian[0], "rppl": gaussian[1]},
    ]
    rows[0]["length_mean"] = words
    accuracies = zip(("T=0.7", "none"), labels, strict=True)
    return {
        "rows": rows,
        "reconstruction_bleu": bleu,
        "decoding": [{"method": "greedy", "bleu": bleu}, {"method": "nearest training sentence", "bleu": lookup}],
        "protocol": {"reference_sentences": references},
        "labels": {"rows": [{"decoding": how, "accuracy": share, "labels": ["a", "b"]} for how, share in accuracies]},
    }


@pytest.mark.parametrize(
    ("figures", "wrong", "opening", "reason"),
    [
        ({}, {}, "is good:", "worse than real text does: 1.25 times"),
        ({"rppl": 36}, {}, "is good:", "better than real text does: 0.90 times"),
        ({"rppl": 41}, {}, "is good:", "as well as real text does"),
        ({"fppl": 60}, {"fluent": "Partly"}, "usable, but some samples are garbled.", "1.50 times"),
        ({"fppl": 100}, {"fluent": "No"}, "not good yet: its samples are garbled.", "2.50 times"),
        ({"fppl": 10}, {"fluent": "Partly"}, "usable, but its samples are rather bland.", "stock phrases"),
        ({"fppl": 4}, {"fluent": "No"}, "not good yet: its samples are very bland.", "0.10 times"),
        ({"grammatical": 0.6}, {"fluent": "Partly"}, "usable", "accepts 60.0%"),
        ({"grammatical": 0.998, "distinct_sentences": 0.9999}, {}, "is good:", "its RPPL. >99.9% are distinct"),
        ({"references": 46}, {"fluent": "Partly"}, "cannot vouch", "only 46 sentences"),
        ({"words": 25}, {"fluent": "Partly"}, "cannot vouch", "this text is hard"),
        ({"real_fppl": 150, "fppl": 100}, {"fluent": "Partly"}, "cannot vouch", "this text is hard"),
        ({"distinct_sentences": 0.1}, {"varied": "No"}, "not good yet: its samples vary", "10.0% are distinct"),
        ({"rppl": 80}, {"varied": "Partly"}, "usable", "2.00 times"),
        ({"copy_rate": 0.1}, {"new": "Partly"}, "usable, but some samples are copies.", "10.0% are copies"),
        ({"bleu": 9.9, "lookup": 14.4}, {"vectors": "No"}, "not good yet", "does better, with 14.4"),
        ({"bleu": 7, "lookup": 60}, {"vectors": "No"}, "not good yet", "does better, with 60.0"),
        ({"bleu": 50, "lookup": 60}, {"vectors": "No"}, "not good yet", "does better"),
        ({"bleu": 26, "lookup": 25}, {"vectors": "Partly"}, "only loosely", "gives 25.0"),
        ({"bleu": 9, "lookup": 6}, {"vectors": "Partly"}, "only loosely", "gives 6.0"),
        ({"bleu": 3, "lookup": 1}, {"vectors": "No"}, "not good yet", "BLEU of 3.0"),
        ({"labels": (0.78, 0.95)}, {"labels": "Partly"}, "often misses the label", "78.0% of them"),
        ({"labels": (0.52, 0.95)}, {"labels": "No"}, "mostly misses the label", "Chance is 50.0%"),
        ({"labels": (0.5, 0.5)}, {"labels": "Partly"}, "cannot vouch", "cannot tell these labels apart"),
        ({"gaussian": (50, 44)}, {}, "is good:", "50.0 and 44.0"),
        ({"gaussian": (50, 40)}, {"Gaussian": "No"}, "a plain Gaussian beats its prior.", "50.0 and 40.0"),
        ({"gaussian": (42, 45)}, {"Gaussian": "No"}, "a plain Gaussian beats its prior.", "42.0 and 45.0"),
        ({"gaussian": (70, 40)}, {"Gaussian": "Partly"}, "Gaussian covers the text better", "70.0 and 40.0"),
        (
            {"fppl": 60, "copy_rate": 0.5, "bleu": 3},
            {"fluent": "Partly", "new": "No", "vectors": "No"},
            "not good yet: many samples are copies, and it does not follow its vectors well enough.",
            "",
        ),
    ],
)
def test_the_verdict_follows_from_the_figures(figures, wrong, opening, reason):
    found = findings(scores(**figures))
    answers = {each.question.split()[-1].rstrip("?"): each.answer for each in found}
    assert answers == dict.fromkeys(["fluent", "varied", "new", "vectors", "labels", "Gaussian"], "Yes") | wrong
    assert opening in summary(found)
    assert reason in " ".join(each.reason for each in found)


@pytest.mark.parametrize(
    ("control", "fppl", "rppl", "answer", "opening", "reason"),
    [
        ("gaussian", 20, 44, "Yes", "is good:", "against 20.0 and 44.0: the gap in RPPL is small"),
        ("gaussian", 20, 41.5, "Partly", "a plain Gaussian covers the text better", "its RPPL is 8% worse"),
        ("noisy_vectors", 20, 50, "Yes", "is good:", "its RPPL is 10% better"),
        ("noisy_vectors", 20, 40, "No", "training vectors with noise beat its prior", "its RPPL is 12% worse"),
        ("noisy_vectors", 25, 40, "Partly", "training vectors with noise cover", "against 25.0 and 40.0"),
    ],
)
def test_a_prior_is_judged_on_every_row_of_each_control(control, fppl, rppl, answer, opening, reason):
    metrics = scores()
    metrics["rows"] += [
        {"system": "outlines", "decoding": "greedy", "fppl": 20, "rppl": 45},
        {"system": control, "decoding": "greedy", "fppl": fppl, "rppl": rppl},
    ]
    (finding,) = (each for each in findings(metrics) if each.fault == control)
    assert finding.answer == answer
    assert reason in finding.reason
    assert opening in summary(findings(metrics))


@pytest.fixture(scope="module")
def own_table(once):
    """A run with a space in its name, on a table that was named by a relative path and needs options to be read."""

    def fill(folder):
        rows = [f"x,{text},{text.split()[-1]}" for text in verdicts(600)]
        write_lines(folder / "my rows.csv", ["note,the text,mood", *rows])
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            source = Source("my rows.csv", options=ReadOptions(("the text",), "mood"))
            train_here(source, "my run", {"corpus.limit": 500, "evaluation.interpolations": 0})

    return RunFolder(Location.parse(once("own-table", fill) / "my run"))


def advice_for(folder, metrics, preset="cpu", curve=IMPROVING, changes=None):
    """The advice that the run would get with these metrics, if it had been trained with this preset."""
    plan = folder.plan({})
    settings = resolve_settings(preset, {"corpus.limit": plan.settings.corpus.limit} | (changes or {}))
    paths = RunPaths(folder.root, folder.config, plan.cache, folder.record().corpus_arguments)
    return Adviser(replace(plan.trained_run(), settings=settings), paths, metrics, curve).advice()


def paste(nlo, command, *more):
    program, *arguments = shlex.split(command)
    assert program == "nlo"
    return nlo(*arguments, *more).ok()


@pytest.mark.parametrize(
    ("preset", "figures", "curve", "expected"),
    [
        ("cpu", {}, IMPROVING, "--space noise"),
        ("embeddings", {}, IMPROVING, "--space noise"),
        ("demo", {"bleu": 3}, IMPROVING, "--preset cpu"),
        ("cpu", {"fppl": 100}, IMPROVING, "--preset pretrained"),
        ("embeddings", {"fppl": 100}, IMPROVING, "--preset pretrained"),
        ("cpu", {"fppl": 4}, IMPROVING, "--temperature 0.9"),
        ("embeddings", {"copy_rate": 0.1}, IMPROVING, "--temperature 0.9"),
        ("cpu", {"fppl": 60, "bleu": 3}, IMPROVING, "--preset embeddings"),  # the worse fault comes first
        ("embeddings", {"bleu": 3}, IMPROVING, "--set evaluation.candidates=32"),
        ("pretrained", {"bleu": 3}, IMPROVING, "--set decoder.steps=150"),
        ("pretrained", {"bleu": 3}, OVERFITTING, "--space noise"),
        ("pretrained", {"references": 46}, IMPROVING, "-n 20"),
        ("cpu", {"labels": (0.5, 0.95)}, IMPROVING, "--set decoder.noise=0.525"),
        ("cpu", {"gaussian": (50, 40)}, IMPROVING, "--prior wgan,"),
    ],
)
def test_the_advice_is_for_the_worst_fault_and_can_be_pasted(own_table, nlo, preset, figures, curve, expected):
    command = advice_for(own_table, scores(**figures), preset, curve).command
    assert expected in command
    if command.split()[1] in ("sample", "evaluate"):
        assert paste(nlo, command).out
        return
    assert yaml.safe_load(paste(nlo, command, "--settings").out)["corpus"]["limit"] == 500
    if "--cache" in command:  # which finds a stage only if the corpus is read just as it was
        assert command.startswith("nlo sweep") or paste(nlo, command, "--dry-run").stages["encoder"] == "finished"


def test_a_run_that_was_sized_for_a_time_is_advised_more_time(own_table):
    advice = advice_for(own_table, scores(bleu=3), changes={"minutes": 2})
    assert "--minutes 8" in advice.command


@pytest.mark.slow
def test_the_reports_own_command_trains_on_the_same_sentences(own_table, nlo):
    verdict = (own_table.report / "metrics.json").read_json()["verdict"]
    assert verdict["summary"].startswith("This model is not good yet")
    tiny = [f"--set={key}={value}" for key, value in TINY.items() if key.split(".")[0] in ("encoder", "decoder", "gan")]
    paste(
        nlo, verdict["command"], "--no-ray", *tiny, "--set=evaluation.interpolations=0", "--set=evaluation.samples=50"
    )
    assert RunFolder(Location.parse(f"{own_table.root}-cpu")).record().survey == own_table.record().survey


def test_a_run_that_does_not_know_its_files_names_its_own_shards(own_table, nlo):
    plan = own_table.plan({})
    adviser = Adviser(plan.trained_run(), RunPaths(own_table.root, own_table.config, plan.cache, []), scores(), [])
    command = adviser.advice().command
    assert shlex.quote(str(plan.corpus.folder / "train")) in command
    paste(nlo, command, "--dry-run")


@pytest.mark.slow
def test_a_run_from_python_is_trained_again_from_its_own_copy_of_the_sentences(nlo, tmp_path):
    texts = verdicts(500)
    labels = [text.split()[-1] for text in texts]
    OutlineModel.train(texts, labels=labels, out=tmp_path / "run", preset="demo", config=TINY_FILE)
    paste(nlo, advice_for(RunFolder(Location.parse(tmp_path / "run")), scores(labels=(0.5, 0.9))).command, "--no-ray")
    first, second = (
        json.loads((tmp_path / name / "report/metrics.json").read_text()) for name in ("run", "run-less-noise")
    )
    assert second["corpus"]["sentences"] == first["corpus"]["sentences"]
    assert OutlineModel.load(tmp_path / "run-less-noise").labels == ["badly", "well"]


def test_the_command_names_ready_made_vectors(without_encoder, nlo):
    command = advice_for(RunFolder(Location.parse(without_encoder)), scores(bleu=3)).command
    assert paste(nlo, command, "--dry-run").stages["vectors"] == "finished"


def test_the_demos_command_can_be_pasted(own_table, nlo):
    plan = own_table.plan({})
    run = replace(plan.trained_run(), survey=replace(plan.survey, synthetic=True))
    advice = Adviser(run, RunPaths(own_table.root, own_table.config, plan.cache, ["demo"]), scores(), []).advice()
    assert "your own text" in advice.why
    assert len(paste(nlo, advice.command).lines) == 20
