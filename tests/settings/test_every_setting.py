"""A setting works or is refused: each key of the whole table changes what some stage writes."""

import json

import pytest
import torch
import yaml
from harness import TINY, builder_for, demo_lines, flags, write_lines
from tiny_models import save_tiny

from nlo_core.baselines import BASELINES
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.encoders import ENCODERS
from nlo_core.kernels.products import has_fast_bfloat16
from nlo_core.pipeline.settings import AllSettings, resolve_settings
from nlo_core.settings.fields import Optimisation

DEFAULTS = AllSettings().flat()
TRAINED = [name for name, section in AllSettings() if isinstance(section, Optimisation)]
BRIEF = {"steps": None, "epochs": 0.15, "min_steps": 1, "max_steps": 50, "warmup_steps": 2, "batch_size": 16}
BASE = TINY | {f"{section}.{key}": value for section in TRAINED for key, value in BRIEF.items()}
BASE |= {"gan.steps": 3, "flow.steps": 3, "decoder.direct": True, "lstm.layers": 2, "word2vec.epochs": 1}
BASE |= {"evaluation.samples": 20, "evaluation.temperatures": [1.0], "evaluation.beam": None, "corpus.max_words": 14}
BASE |= {"evaluation.interpolations": 0, "evaluation.neighbours": 0, "evaluation.reconstructions": 10}
BASE |= {"gmm.components": 2, "gmm.rank": 4, "decoder.keep_bleu": None, "sampling.noise": 1}

OTHER_VALUES = {
    "min_steps": 9,
    "max_steps": 1,
    "steps": 7,
    "batch_size": 8,
    "betas": [0.3, 0.6],
    "clip": 1e-6,
    "epsilon": 0.01,
    "sample": 40,
    "vocabulary": 10,
    "min_count": 30,
    "heads": 1,
    "average": 0.01,
    "seed": 1,
    "corpus.max_words": 10,
    "corpus.max_characters": 50,
    "corpus.max_valid": 10,
    "corpus.max_reference": 10,
    "corpus.limit": 300,
    "tokeniser.kind": "word",
    "tokeniser.size": 300,
    "encoder.name": "lsa",
    "encoder.pooling": "max",
    "encoder.layer": 1,
    "encoder.prefix": "query:",
    "decoder.name": "lstm",
    "decoder.lora_rank": 2,
    "lsa.weighting": "counts",
    "elmo.mix": [1, 0, 0],
    "gan.codes": 3,
    "augmentation.copies": 0.2,
    "augmentation.max_sentences": 9,
    "augmentation.real_share": 0.99,
    "augmentation.draft_epochs": 0.3,
    "augmentation.draft_steps": 1,
    "evaluation.temperatures": [0.5],
    "evaluation.beam": 2,
    "sampling.beam": 2,
    "evaluation.noises": [1],
    "evaluation.openings": [2],
    "evaluation.length_rewards": [2],
    "corpus.seed": 1,
    "evaluation.max_reference": 10,
    "evaluation.interpolations": 2,
    "evaluation.neighbours": 2,
    "evaluation.shifts": 4,
    "evaluation.steered_samples": 400,
    "evaluation.perplexity_sentences": 5,
}
"""By key, or by its last word. Any other switch is turned over, a zero becomes a half, and a number is doubled."""

AUGMENTED = {"decoder.lexical": True, "augmentation.copies": 0.1, "augmentation.draft_epochs": 0.1}
NEEDS = {
    "augmentation": AUGMENTED,
    "augmentation.real_share": AUGMENTED | {"augmentation.copies": 1},
    "corpus.seed": {"corpus.limit": 400},
    "gmm": {"prior": "gmm"},
    "ppca": {"prior": "ppca", "ppca.rank": 2},
    "flow": {"prior": "flow"},
    "decoder.layers": {"decoder.name": "lstm"},
    "decoder.heads": {"decoder.name": "transformer"},
    **{f"decoder.{key}": {"decoder.name": "transformer"} for key in ("muon", "lean", "bfloat16", "ngrams")},
    "decoder.ngram_rows": {"decoder.name": "transformer", "decoder.ngrams": 2, "decoder.ngram_rows": 50},
    "transformer.ngram_rows": {"systems": "transformer", "transformer.ngrams": 2, "transformer.ngram_rows": 50},
    "sampling.beam_noise": {"sampling.beam": 2},
    "evaluation.noises": {"evaluation.beam": 2},
    "evaluation.openings": {"evaluation.beam": 2, "systems": "ngram"},
    "evaluation.length_rewards": {"evaluation.beam": 2, "systems": "ngram", "evaluation.openings": [2]},
    "gan.correction": {"gan.mixture": True},
    "gan.sphere": {"gan.mixture": True},
    "gan.code_weight": {"gan.codes": 3},
    "gan.code_noise": {"gan.codes": 3},
    "evaluation.perplexity_sentences": {"systems": "ngram"},
    **{name: {"systems": name} for name in BASELINES},
    **{name: {"encoder.name": name} for name in ENCODERS if name != "gru"},
    "seq2seq": {"systems": "seq2seq", "seq2seq.epochs": 1},
    "seq2seq.min_steps": {"systems": "seq2seq"},
}
"""By key or by section, the other settings without which it is refused."""
NEED_PAIRS = {"seq2seq", "gan.regression", "encoder.task_weight", "evaluation.pairs", "corpus.drop_overlap"}
NEED_LABELS = {"gan.label_embedding", "encoder.label_weight", "evaluation.shifts", "evaluation.steered_samples"}
NEED_LABELS |= {"gmm.sample", "ppca.sample"}  # with no labels, a sample is whole windows of many rows
ELSEWHERE = {"preset", "checksums", "systems", "prior", "other_priors", "decoder.keep_bleu", "evaluation.judge"}
ELSEWHERE |= {"corpus.personal", "augmentation.max_corpus", "init.model", "encoder.prompt_name", "minutes"}
ELSEWHERE |= {"sampling.max_copies", "sampling.no_copies"}
ELSEWHERE |= {f"{section}.{key}" for section in TRAINED for key in ("replicas", "local_steps")}
"""These choose the stages or need a trained model, and have tests of their own. So has the section `compute`."""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-setting")
    lines = demo_lines(500)
    rows = [{"text": text, "given": lines[row - 1], "label": "ab"[row % 2]} for row, text in enumerate(lines)]
    write_lines(folder / "pairs.jsonl", map(json.dumps, rows))
    write_lines(folder / "corpus.txt", lines)
    save_tiny(folder / "bert", "bert", causal=False)
    save_tiny(folder / "gpt2", "gpt2")
    save_tiny(folder / "other", "gpt2", seed=1)
    return folder


@pytest.fixture(autouse=True)
def _each_corpus_is_read_once(monkeypatch):
    monkeypatch.setattr("nlo_core.storage.memo.LEAST_BYTES", 0)


def context_for(key, site):
    names = {key, key.partition(".")[0]}
    corpus = site / ("pairs.jsonl" if names & NEED_PAIRS else "corpus.txt")
    if names & NEED_LABELS:
        corpus = Source(str(site / "pairs.jsonl"), options=ReadOptions(("text",), "label"))
    settings = BASE | NEEDS.get(key, NEEDS.get(key.partition(".")[0], {})) | {"gpt.name": str(site / "gpt2")}
    if key in ("encoder.pooling", "encoder.layer", "encoder.prefix"):
        settings["encoder.name"] = str(site / "bert")
    if key == "decoder.lora_rank":
        settings |= {"decoder.name": str(site / "gpt2"), key: None}
    return corpus, settings


def other_value(key, value, site):
    if key in ("gpt.name", "evaluation.frechet_encoder", "evaluation.mauve"):
        return str(site / "other")
    if (listed := OTHER_VALUES.get(key, OTHER_VALUES.get(key.rpartition(".")[2]))) is not None:
        return listed
    if isinstance(value, bool):
        return not value
    return 2 * value if isinstance(value, int) else value / 2 if value else 0.5


def written(builder, stage):
    for each in builder.plan.stages.values():
        if each is stage or each.name in stage.ancestors:
            builder.build(each)
    if stage.name == "evaluation":
        return {key: value for key, value in stage.summary().items() if key != "seconds"}
    return {name: sum_ for name, sum_ in stage.folder.checksums().items() if name not in ("stage.json", "started.json")}


@pytest.mark.parametrize("key", [key for key in DEFAULTS if key not in ELSEWHERE and not key.startswith("compute.")])
@pytest.mark.slow
def test_a_setting_changes_what_some_stage_writes(site, key, monkeypatch):
    monkeypatch.setattr("nlo_core.priors.kind._LEAST_SAMPLE", 1)
    if key.endswith("bfloat16") and not has_fast_bfloat16(torch.device("cpu")):
        pytest.skip("needs a CPU that is fast at bfloat16")
    corpus, settings = context_for(key, site)
    before = builder_for(corpus, site / "cache", base=settings)
    value = other_value(key, before.plan.settings.flat()[key], site)
    after = builder_for(corpus, site / "cache", base=settings | {key: value})
    assert key in after.plan.used_settings() | before.plan.used_settings()
    if before.plan.stages.keys() == after.plan.stages.keys():
        pairs = ((stage, after.plan.stages[name]) for name, stage in before.plan.stages.items())
        old, new = next((old, new) for old, new in pairs if old.key != new.key)
        assert written(before, old) != written(after, new)


def test_every_setting_that_a_plain_run_has_no_use_for_is_refused(nlo, corpus, site, tmp_path):
    used = builder_for(corpus, tmp_path).plan
    values, unused = used.settings.flat(), DEFAULTS.keys() - used.used_settings() - ELSEWHERE
    request = ["train", corpus, "--out", tmp_path / "run", *flags(), "--settings"]
    switch_on = {"decoder.lexical", "augmentation.copies"}
    assert len(unused) > 200
    for key in sorted(key for key in unused - switch_on if not key.startswith("compute.")):
        if (value := other_value(key, values[key], site)) and not key.endswith("coder.epochs"):
            outcome = nlo(*request, "--set", f"{key}={value}")
            assert "no effect" in outcome.err or value == demo_values()[key], key


def demo_values():
    return resolve_settings("demo", {}).flat()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--set", "decoder.layers=2"], "the gru decoder has no use for it"),
        (["--set", "decoder.max_steps=9"], "decoder.steps is 75"),
        (["--set", "decoder.steps=9", "--set", "decoder.epochs=2"], "decoder.steps is 9"),
        (["--preset", "paper", "--set", "decoder.gated=true"], "decoder.direct is off"),
        (["--set", "lstm.hidden=9"], "--systems does not name lstm"),
        (["--set", "gan.steps=9", "--prior", "flow"], "--prior does not name wgan"),
        (["--set", "encoder.hidden=9", "--encoder", "lsa"], "the lsa encoder has no use for it"),
        (["--set", "corpus.valid_share=0.3", "--set", "corpus.max_valid=9"], "corpus.max_valid holds"),
    ],
)
def test_the_refusal_says_why(nlo, corpus, tmp_path, options, reason):
    nlo("train", corpus, "--out", tmp_path / "run", *flags(), *options).refused("would have no effect", reason)
    assert not (tmp_path / "run").exists()


def test_a_file_may_hold_the_sections_of_components_that_the_run_lacks(nlo, corpus, tmp_path):
    command = ["train", corpus, "--out", tmp_path / "run", "--config", tmp_path / "s.yaml", "--dry-run"]
    (tmp_path / "s.yaml").write_text("lstm: {hidden: 9}")
    nlo(*command).ok()
    (tmp_path / "s.yaml").write_text("decoder: {layers: 2}")
    nlo(*command).refused("decoder.layers=2 would have no effect")


def test_epochs_lift_a_files_steps_too(nlo, corpus, tmp_path):
    out = nlo("train", corpus, "--out", tmp_path, *flags({"decoder.epochs": 3}), "--settings").ok().out
    assert yaml.safe_load(out)["decoder"]["steps"] is None


def test_a_sweep_refuses_to_search_a_setting_that_has_no_effect(nlo, corpus, tmp_path):
    (space := tmp_path / "space.yaml").write_text("settings: {decoder.layers: [1, 2]}")
    nlo("sweep", corpus, "--out", tmp_path / "run", *flags(), "--space", space).refused("Searching decoder.layers")
