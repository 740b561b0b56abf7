"""Search spaces, and the trials that are proposed from them."""

import pytest
from harness import flags
from hypothesis import given
from hypothesis import strategies as st

from nlo_core.pipeline.settings import resolve_settings
from nlo_core.settings.presets import PRESETS
from tune_spaces import SPACES
from tune_spaces.reading import read_space
from tune_spaces.space import Halving

CPU = resolve_settings("cpu", {})


def space_of(tmp_path, text):
    (file := tmp_path / "space.yaml").write_text(text)
    return read_space(str(file)).around(CPU)


@pytest.mark.parametrize(
    ("name", "preset"),
    [(name, preset) for name in SPACES for preset in (["embeddings"] if name == "ppca" else PRESETS)],
)
def test_a_built_in_space_holds_the_settings_of_each_preset_that_it_is_for(name, preset):
    start = resolve_settings(preset, {})
    assert read_space(name).around(start).holds(start.flat())


def test_relative_values_keep_their_settings_type(tmp_path):
    text = "settings: {decoder.noise: {values: [0.75], relative: true}, gan.hidden: {low: .3, high: 2, relative: true}}"
    space = space_of(tmp_path, text)
    assert space.choices == {"decoder.noise": [pytest.approx(0.75 * CPU.decoder.noise)]}
    assert space.spans["gan.hidden"].whole


@given(st.integers(1, 10**6), st.integers(1, 10), st.integers(2, 10))
def test_rungs_rise_to_the_full_length(full, rungs, factor):
    steps = Halving(rungs=rungs, factor=factor).steps(full)
    assert steps == sorted(set(steps))
    assert 0 < steps[0] <= steps[-1] == full


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "must list what to search"),
        ("settings: [", "not valid YAML"),
        ("{version: 2, settings: {}}", "Upgrade nlo"),
        ("settings: {gan.hiden: [1]}", "Did you mean 'gan.hidden'"),
        ("settings: {gan.hidden: [-1]}", "gan.hidden = -1"),
        ("settings: {gan.hidden: []}", "gan.hidden"),
        ("settings: {prior: [wgan, gam]}", "gam"),
        ("settings: {prior: [wgan, gmm], flow.blocks: [1, 2]}", "Searching flow.blocks would have no effect"),
        ("settings: {gpt.name: [a, b]}", "cannot search gpt.name"),
        ("settings: {gan.layers: [2], flow.blocks: [1]}", "one prior or baseline"),
        ("settings: {rnn.hidden: [8], decoder.noise: [1]}", "only `rnn` settings"),
        ("settings: {corpus.max_words: [1, 2]}", "cannot search corpus.max_words"),
        ("settings: {decoder.noise: {low: 0, high: 1}}", "each value trains a whole decoder"),
        ("{search: grid, settings: {gan.penalty: {low: 0, high: 1}}}", "is a grid"),
        ("settings: {gan.penalty: {low: 0, high: 1, log: true}}", "above 0"),
        ("settings: {gan.penalty: {low: 1}}", "`low` and `high`"),
        ("settings: {encoder.name: {values: [2], relative: true}}", "List plain values"),
        (f"settings: {{decoder.noise: {list(range(65))}}}", "more than 64 decoders"),
        ("{objective: {sample: 5}, settings: {gan.layers: [2]}}", "objective sample"),
    ],
)
def test_a_bad_space_is_refused_before_any_work(nlo, corpus, tmp_path, text, words):
    (file := tmp_path / "space.yaml").write_text(text)
    nlo("sweep", corpus, "--out", tmp_path / "run", "--space", file, *flags()).refused(words)
    assert not (tmp_path / "run").exists()


def test_a_dry_run_shows_the_space_and_what_is_there(nlo, corpus, run):
    out = nlo("sweep", corpus, "--out", run, "--space", "noise", *flags(), "--dry-run").ok().out
    assert "# decoder decoder.noise=0.9: finished" in out
    assert "# decoder decoder.noise=0.45: would run" in out
    assert "0 of 5 have ended" in out


@pytest.mark.parametrize(("space", "line"), [("gmm", "prior: gmm"), ("flow", "prior: flow"), ("rnn", "- rnn")])
def test_a_space_brings_its_own_target(nlo, corpus, run, space, line):
    assert line in nlo("sweep", corpus, "--out", run, "--space", space, *flags(), "--settings").ok().lines


def test_a_sweep_does_not_replace_a_trained_model_unasked(nlo, corpus, run):
    nlo("sweep", corpus, "--out", run, "--space", "gan", *flags()).refused("finished model", "--overwrite")
    nlo("sweep", corpus, "--out", run, "--space", "gann", *flags()).refused("There is no space", "gan, gmm")
