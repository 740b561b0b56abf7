"""The verdict's answers and its advice, for scores that are given to it."""

from dataclasses import replace

import pytest

from nlo_core.evaluation.report.verdict import verdict
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.storage.location import Location

REAL = {"system": "real", "decoding": "none", "fppl": 40, "rppl": 40, "distinct_sentences": 1}
GOOD = {"system": "outlines", "decoding": "T=0.7", "fppl": 30, "rppl": 50, "distinct_sentences": 1, "copy_rate": 0.01}


@pytest.mark.parametrize(
    ("preset", "scores", "bleu", "losses", "answers", "command"),
    [
        ("cpu", {}, 30, [3, 2], "Yes Yes Yes Yes", "nlo sweep"),
        ("cpu", {"fppl": 100}, 30, [3, 2], "No Yes Yes Yes", "--preset pretrained"),
        ("cpu", {"distinct_sentences": 0.1}, 30, [3, 2], "Yes No Yes Yes", "--temperature 0.9"),
        ("cpu", {"copy_rate": 0.1}, 30, [3, 2], "Yes Yes Partly Yes", "--temperature 0.9"),
        ("cpu", {}, 3, [3, 2], "Yes Yes Yes No", "--preset embeddings"),
        ("cpu", {}, 22, [3, 2], "Yes Yes Yes Partly", "--preset embeddings"),  # the nearest sentence does better
        ("cpu", {}, 26, [3, 2], "Yes Yes Yes Partly", "--preset embeddings"),  # or about as well
        ("pretrained", {}, 9, [3, 2], "Yes Yes Yes Partly", "--set decoder.epochs=5"),
        ("pretrained", {}, 9, [3, 2, 2.5], "Yes Yes Yes Partly", "MORE_TEXT"),
    ],
)
def test_the_advice_is_for_what_is_wrong(trained, preset, scores, bleu, losses, answers, command):
    run = RunFolder(Location.parse(trained)).plan({}).trained_run()
    metrics = {"rows": [REAL, GOOD | scores], "reconstruction_bleu": bleu, "protocol": {"reference_sentences": 1000}}
    metrics["decoding"] = [{"method": "nearest training sentence", "bleu": 25}]
    curve = [{"valid_loss": loss} for loss in losses]
    found = verdict(replace(run, settings=resolve_settings(preset, {})), metrics, curve)
    assert [finding["answer"] for finding in found["findings"]] == answers.split()
    assert command in found["command"]


def test_a_small_reference_cannot_vouch_for_fluency(trained):
    run = RunFolder(Location.parse(trained)).plan({}).trained_run()
    metrics = {"rows": [REAL, GOOD], "reconstruction_bleu": 30, "decoding": [], "protocol": {"reference_sentences": 46}}
    fluent = verdict(run, metrics, [])["findings"][0]
    assert fluent["answer"] == "Partly"
    assert "only 46 sentences" in fluent["reason"]
