"""Plans of time and workers. How near the times are to a real run's is measured in `benchmarks/`."""

import json
from dataclasses import replace
from functools import partial

import pytest
import yaml
from harness import flags, request_for, train_here
from hypothesis import given, settings
from hypothesis import strategies as st

from nlo_core.corpus import demo
from nlo_core.events import ignore
from nlo_core.pipeline.planning.estimates import Estimator
from nlo_core.pipeline.planning.hardware import CORE, USUAL_GPU, Hardware, gpu_named, named_hardware
from nlo_core.pipeline.planning.layouts import Planner
from nlo_core.pipeline.planning.sizes import SizeEstimator
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.stages.components import new_objective
from nlo_core.storage.location import Location
from nlo_core.training.workers import WorkerGroup

SLOW_LINK = Hardware(CORE, (1, 1), link=50e6 / 8)


@pytest.fixture(autouse=True)
def _short_demo(monkeypatch):
    """A plan with no corpus reads the demo's for the length of its sentences, which the first of them give as well."""
    monkeypatch.setattr(demo, "corpus", partial(demo.corpus, 2000))


def planner_for(corpus, hardware, preset="cpu", changes=None):
    request = replace(request_for(corpus, corpus.parent / "no-run", changes, preset=preset, base={}), sentences=10**6)
    plan = request.plan(ignore)
    return Planner(plan.training_stages(), Estimator(SizeEstimator(None)(plan), hardware))


def workers_of(planner, schedule):
    return {stage.name: schedule.layouts[stage.key].workers for stage in planner.stages if stage.demand.trains}


@settings(max_examples=15)
@given(
    st.sampled_from([CORE, USUAL_GPU]),
    st.lists(st.sampled_from([1, 2, 4, 6]), min_size=1, max_size=3),
    st.sampled_from([1e6, 1e9]),
    st.sets(st.sampled_from(["lstm", "transformer", "ngram"])),
)
def test_a_schedule_keeps_to_its_devices_and_its_inputs(corpus, device, nodes, link, systems):
    hardware = Hardware(device, tuple(sorted(nodes, reverse=True)), link)
    planner = planner_for(corpus, hardware, changes={"systems": list(systems)})
    slots = planner.play(planner.schedule())
    for stage in planner.stages:
        start = slots[stage.key].start
        assert all(slots[earlier.key].end <= start for earlier in stage.inputs)
        assert sum(slot.devices for slot in slots.values() if slot.start <= start < slot.end) <= hardware.devices


def test_a_slow_link_gets_stages_side_by_side_and_a_fast_one_more_workers(corpus):
    planner = planner_for(corpus, SLOW_LINK, changes={"systems": "lstm,gru"})
    schedule, alone = planner.schedule(), planner_for(corpus, Hardware(CORE, (1,)), changes={"systems": "lstm,gru"})
    assert set(workers_of(planner, schedule).values()) == {1}
    assert planner.seconds(schedule) < alone.seconds(alone.schedule()) / 1.6
    planner = planner_for(corpus, Hardware(CORE, (1, 1)))
    assert workers_of(planner, planner.schedule())["decoder"] == 2


def test_a_network_spans_the_gpus_of_one_node_and_not_several_nodes(corpus):
    for name, workers in (("4xH100", 4), ("4x1xH100", 1)):
        planner = planner_for(corpus, named_hardware(name), "gpu", {"gan.steps": 10})
        assert (workers_of(planner, planner.schedule())["decoder"] > 1) == (workers > 1)


def test_hyperthreads_lengthen_only_the_stages_that_fill_more_than_half_of_them(corpus):
    apart, paired = (planner_for(corpus, Hardware(replace(CORE, contention=each), (2,))) for each in (1, 1.3))
    schedule = apart.schedule()
    (decoder,), (gan,) = ([stage.key for stage in apart.stages if stage.name == name] for name in ("decoder", "gan"))
    before, after = apart.play(schedule), paired.play(schedule)
    assert after[decoder].estimate.seconds == pytest.approx(1.3 * before[decoder].estimate.seconds)
    assert after[gan].estimate.seconds == before[gan].estimate.seconds


def test_the_plan_has_the_runs_workers_whatever_speed_is_measured(nlo, tmp_path, monkeypatch):
    def workers(core):
        monkeypatch.setattr("nlo_core.pipeline.planning.hardware.measured_core", lambda: core)
        command = ["train", "--out", tmp_path, "--dry-run", "--json", "--sentences", 10**5, "--preset", "cpu"]
        plan = json.loads(nlo(*command, "--set", "compute.device=cpu").ok().out)["plan"]
        return [stage["workers"] for stage in plan["stages"]], plan["seconds"]

    nominal, slow = workers(CORE), workers(replace(CORE, link=1e3, contention=1.35))
    assert nominal[0] == slow[0]
    assert nominal[1] <= slow[1]


def test_a_stopped_runs_layouts_are_kept(corpus):
    planner = planner_for(corpus, SLOW_LINK)
    kept = {key: replace(layout, workers=2) for key, layout in planner.schedule().layouts.items()}
    assert planner.schedule(kept).layouts == kept


def test_workers_that_would_be_slower_draw_a_warning_and_replicas_do_not(corpus):
    planner = planner_for(corpus, SLOW_LINK, changes={"compute.decoder_workers": 2})
    (warning,) = planner.warnings(schedule := planner.schedule())
    assert "decoder about" in warning
    replicas = planner_for(corpus, SLOW_LINK, changes={"decoder.replicas": 2})
    assert replicas.warnings(replicas.schedule()) == []
    assert replicas.seconds(replicas.schedule()) < planner.seconds(schedule) / 2


def test_the_counted_steps_and_weights_are_those_of_the_real_networks(everything):
    plan = RunFolder(Location.parse(everything)).plan({})
    estimator = Estimator(SizeEstimator(None)(plan), Hardware(CORE, (1,)))
    for name in ("nnlm", "rnn", "gru", "lstm", "transformer"):
        objective, cost = new_objective(plan.stages[name], WorkerGroup()), estimator.cost(plan.stages[name])
        assert cost.steps == objective.steps
        assert cost.kept.weights == pytest.approx(sum(each.numel() for each in objective.decoder.parameters()), rel=0.2)


@pytest.mark.parametrize(("name", "found"), [("NVIDIA A100-SXM4-40GB", "A100"), ("Tesla T4", "T4"), ("RTX 9", "A10G")])
def test_a_card_is_found_by_its_drivers_name(name, found):
    assert gpu_named(name).name == found


def test_a_corpus_and_a_cluster_that_are_not_there_can_be_costed(nlo, tmp_path):
    command = ["train", "--out", tmp_path / "run", "--dry-run", "--sentences", 12_000_000, "--hardware"]
    plans = [json.loads(nlo(*command, name, "--json").ok().out) for name in ("A10G", "4xa10g", "4x1xA10G")]
    one, node, nodes = (plan["plan"]["seconds"] for plan in plans)
    assert node < nodes <= one
    assert plans[0]["settings"]["preset"] == "gpu"
    outcome = nlo(*command, "4x1xA10G", "--workers", 4).ok()
    assert "exchanging gradients" in outcome.err
    assert "Assumed: English prose" in outcome.out
    assert "Measured:" not in outcome.out
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--dry-run", "--hardware", "four GPUs"], "4xA10G"),
        (["--dry-run", "--hardware", "9999x9999xT4"], "at most"),
        (["--dry-run", "--sentences", 3], "--sentences must be"),
        (["--hardware", "H100"], "Add --dry-run"),
        (["--minutes", 0], "minutes"),
        (["--no-ray", "--set", "decoder.replicas=2"], "replicas"),
    ],
)
def test_what_cannot_be_planned_is_refused(nlo, corpus, tmp_path, options, words):
    nlo("train", corpus, "--out", tmp_path / "run", *flags(), *options).refused(words)


def planned(nlo, tmp_path, minutes, *options):
    command = ["train", "--out", tmp_path, "--dry-run", "--json", "--minutes", minutes, "--hardware", "2xCPU"]
    return json.loads(nlo(*command, "--sentences", *options).ok().out)


def test_more_minutes_buy_a_larger_decoder_and_are_used_up(nlo, tmp_path):
    short, long = (planned(nlo, tmp_path, minutes, 5_000_000) for minutes in (10, 300))
    assert short["settings"]["preset"] == "transformer"
    assert short["settings"]["decoder.embedding"] < long["settings"]["decoder.embedding"]
    assert short["settings"]["corpus.limit"] < (long["settings"]["corpus.limit"] or 5_000_000)
    for minutes, plan in ((10, short), (300, long)):
        stages = {stage["stage"]: stage for stage in plan["plan"]["stages"]}
        assert stages["evaluation"]["start"] - stages["encoder"]["start"] == pytest.approx(60 * minutes, rel=0.15)


@pytest.mark.parametrize(
    ("sentences", "options", "preset"),
    [
        (10**6, [], "transformer"),
        (10**5, [], "cpu"),
        (10**6, ["--limit", 10**5], "cpu"),
        (10**6, ["--decoder", "gru"], "cpu"),
        (10**6, ["--hardware", "H100"], "gpu"),
    ],
)
def test_a_large_corpus_on_cpus_gets_the_transformer_preset(nlo, tmp_path, sentences, options, preset):
    command = ["train", "--out", tmp_path, "--dry-run", "--json", "--hardware", "2xCPU", "--sentences", sentences]
    assert json.loads(nlo(*command, *options).ok().out)["settings"]["preset"] == preset


def test_with_time_to_spare_the_corpus_limits_the_size_and_europarl_gets_the_gpu_presets(nlo, tmp_path):
    def size(sentences, *options):
        command = ["train", "--out", tmp_path, "--dry-run", "--json", "--hardware", "H100", "--sentences", sentences]
        plan = nlo(*command, *options).ok()
        return [json.loads(plan.out)["settings"][f"decoder.{key}"] for key in ("embedding", "layers")]

    assert size(1_280_000, "--minutes", 45) == size(1_280_000, "--preset", "gpu") == [512, 6]  # as many tokens
    assert size(51_000, "--minutes", 45) == [128, 2]


def test_minutes_leave_the_users_own_settings(nlo, tmp_path):
    chosen = planned(nlo, tmp_path, 20, 10**6, "--set", "decoder.embedding=96", "--set", "decoder.steps=77")["settings"]
    assert (chosen["decoder.embedding"], chosen["decoder.steps"]) == (96, 77)


@pytest.mark.parametrize(
    ("sentences", "hardware", "most_epochs"), [(10_000, "2xCPU", 7), (60_000, "2xCPU", 2), (55_000, "H100", 2)]
)
def test_many_minutes_do_not_overfit_a_small_corpus(nlo, tmp_path, sentences, hardware, most_epochs):
    plan = planned(nlo, tmp_path, 10_000, sentences, "--hardware", hardware)
    (steps,) = [stage["steps"] for stage in plan["plan"]["stages"] if stage["stage"] == "decoder"]
    assert steps * plan["settings"]["decoder.batch_size"] <= 1.05 * most_epochs * sentences


def test_a_run_keeps_what_its_minutes_chose_on_other_hardware(nlo, corpus, tmp_path):
    train_here(corpus, tmp_path / "run", {"minutes": 0.5})
    command = ["train", corpus, "--out", tmp_path / "run", "--dry-run", "--hardware", "H100"]
    assert nlo(*command, "--minutes", 0.5).ok().would_run == []
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())["minutes"] == 0.5
