"""Which trials go on and how they rank, given their scores. No Ray is started."""

import time
from types import SimpleNamespace

import pytest
import torch
from harness import builder_for
from hypothesis import given
from hypothesis import strategies as st
from ray.tune.schedulers import ASHAScheduler
from tiny_models import save_tiny

from nlo_core.errors import NloError, RunFailedError
from nlo_core.events import ignore
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.sweep.scheduler import TrialScheduler, survives
from ray_jobs.sweep.scorer import TrialScorer
from ray_jobs.sweep.state import SweepRequest, SweepState
from tune_spaces import ranking
from tune_spaces.journal import Conclusion, Objective, Variant
from tune_spaces.leaderboard import write_leaderboard
from tune_spaces.space import SpaceFile


@pytest.fixture
def open_sweep(corpus, tmp_path):
    plan = builder_for(corpus, tmp_path / "stages", {"gan.steps": 100}).plan
    settings = {"decoder.noise": [0.9, 2.0], "gan.penalty": [2, 3, 1, 4]}
    space = SpaceFile(search="grid", settings=settings).around(plan.settings)

    def opened(**options):
        sweep = SweepState(plan, SweepRequest("<b>$", space, **options), RunFolder(Location.parse(tmp_path)))
        sweep.journal.min_bleu = 20
        sweep.journal.variants = [Variant(settings={"decoder.noise": n}, bleu=b) for n, b in ((0.9, 25), (2.0, 19))]
        return sweep, TrialScheduler(sweep, ignore, lambda trial: None)

    return opened


def run_trial(sweep, scheduler, rppl, **outcome):
    """Run the next trial, which scores `rppl` at every rung."""
    trial = scheduler.next_trial()
    for steps in sweep.rungs[len(trial.rungs) :]:
        if not scheduler.goes_on(trial.number, {"steps": steps, "rppl": rppl, "fppl": 9, "seconds": 1} | outcome):
            break
    return trial.state, trial.rungs[-1].steps


def test_asha_stops_a_poor_trial_also_after_a_resume_but_never_the_starting_settings(open_sweep):
    assert run_trial(*open_sweep(), 50) == ("complete", 100)
    assert run_trial(*open_sweep(), 60) == ("stopped", 25)
    assert run_trial(*open_sweep(), 70) == ("complete", 100)
    assert run_trial(*open_sweep(), 40) == ("complete", 100)


def test_a_trial_under_the_floor_or_collapsed_cannot_win_or_stop_others(open_sweep):
    sweep, scheduler = open_sweep()
    assert run_trial(sweep, scheduler, 1, state="collapsed", reason="<i>") == ("collapsed", 25)
    assert run_trial(*open_sweep(), 50) == ("complete", 100)
    sweep, scheduler = open_sweep()
    assert [run_trial(sweep, scheduler, rppl)[0] for rppl in (55, 60, 2)] == ["complete", "stopped", "low BLEU"]
    assert [trial.number for trial in ranking.ranked(sweep.journal)] == [1, 2, 3, 4, 0]
    write_leaderboard(sweep.journal, sweep.start, sweep.folder.sweep, "title")
    page = (sweep.folder.sweep / "leaderboard.html").read_bytes().decode()
    assert "&lt;i&gt;" in page
    assert "<b>" not in page


def test_gaps_within_the_spread_are_ties(open_sweep):
    sweep, scheduler = open_sweep()
    for rppl in (52, 50.6, 50.3, 50):
        run_trial(sweep, scheduler, rppl)
    sweep.journal.conclusion = Conclusion(best=3, reseeded=[50, 50.2, 49.7], decodings=[])
    entries = ranking.leaderboard(sweep.journal)
    assert [(entry.name, entry.rank, entry.tied) for entry in entries] == [
        ("3", 1, True),
        ("2", 1, True),
        ("1", 3, False),
        ("0", 4, False),
    ]


def test_a_spent_budget_lets_one_trial_finish_and_leaves_the_rest_for_later(open_sweep):
    sweep, scheduler = open_sweep(deadline=time.monotonic() - 1)
    slow = scheduler.next_trial()
    assert run_trial(sweep, scheduler, 50) == ("complete", 100)
    assert not scheduler.goes_on(slow.number, {"steps": 25, "rppl": 40, "fppl": 9, "seconds": 1})
    assert scheduler.next_trial() is None
    resumed = open_sweep()[1].next_trial()
    assert (resumed.number, len(resumed.rungs)) == (slow.number, 1)


def test_a_lost_trial_starts_again_before_any_other_and_fails_on_its_fourth_loss(open_sweep):
    sweep, scheduler = open_sweep(trials=2)
    for _ in range(4):
        assert scheduler.next_trial().number == 0
        scheduler.lost(0, "killed")
    assert (sweep.journal.trials[0].state, sweep.journal.trials[0].reason) == ("failed", "killed")
    assert scheduler.next_trial().number == 1
    assert open_sweep(trials=2)[1].next_trial().number == 0


def test_a_full_disk_ends_the_sweep(open_sweep):
    _, scheduler = open_sweep(trials=1)
    with pytest.raises(RunFailedError, match="disk is full"):
        scheduler.goes_on(scheduler.next_trial().number, {"halt": "The disk is full."})


@given(st.lists(st.floats(1, 1000), max_size=12, unique_by=round), st.integers(2, 4))
def test_the_rule_is_that_of_tunes_asha(scores, factor):
    asha = ASHAScheduler("steps", "rppl", "min", 10 * factor, 10, factor)
    for number, rppl in enumerate(scores):
        asha.on_trial_add(None, trial := SimpleNamespace(trial_id=number))
        theirs = asha.on_trial_result(None, trial, {"steps": 10, "rppl": rppl}) == asha.CONTINUE
        assert survives(rppl, scores[:number], factor) == theirs


def fitted_sweep(corpus, folder, keep_bleu):
    plan = builder_for(corpus, folder / "stages", {"decoder.keep_bleu": keep_bleu}).plan
    space = SpaceFile(search="grid", settings={"decoder.noise": [0.9, 2.0]}).around(plan.settings)
    return plan, SweepState(plan, SweepRequest("noise", space, min_bleu=0), RunFolder(Location.parse(folder)))


def test_the_trial_of_the_starting_settings_is_what_train_gives(corpus, tmp_path):
    plan, sweep = fitted_sweep(corpus, tmp_path, 0.65)
    start, other = (sweep.plan_of(sweep.add_trial()) for _ in range(2))
    assert start.stored_stages() == plan.stored_stages()
    assert other.settings.decoder.keep_bleu is None


def test_another_share_of_bleu_to_keep_is_another_sweep(corpus, tmp_path):
    _, sweep = fitted_sweep(corpus, tmp_path, 0.65)
    sweep.add_trial()
    sweep.save()
    assert len(fitted_sweep(corpus, tmp_path, 0.65)[1].journal.trials) == 1
    with pytest.raises(NloError, match="another corpus, space or settings"):
        fitted_sweep(corpus, tmp_path, 0.5)[1].check_overwrite()


def test_a_sweep_that_goes_on_with_other_settings_never_returns_to_the_stages_of_the_first(corpus, tmp_path):
    def go_on(changes):
        plan = builder_for(corpus, tmp_path / "stages", {"systems": ["ngram"]} | changes).plan
        space = SpaceFile(search="grid", settings={"gan.penalty": [1]}).around(plan.settings)
        sweep = SweepState(plan, SweepRequest("space", space), RunFolder(Location.parse(tmp_path)))
        sweep.add_trial()
        sweep.begin()
        (trial,) = sweep.journal.trials
        return sweep.journal.id, sweep.plan_of(trial).stored_stages()

    changes = {"ngram.order": 3, "evaluation.samples": 77}
    (name, first), second, third = go_on({}), go_on(changes), go_on(changes)
    assert second[0] == name
    assert {stage for stage in first if first[stage] != second[1][stage]} == {"ngram", "evaluation"}
    assert third == second


def test_a_decoder_that_changes_before_any_trial_has_reached_it_loses_its_scores(corpus, tmp_path):
    def opened(width):
        plan = builder_for(corpus, tmp_path / "stages", {"lsa.width": width}).plan
        space = SpaceFile(search="grid", settings={"encoder.name": ["gru", "lsa"]}).around(plan.settings)
        return SweepState(plan, SweepRequest("space", space, min_bleu=0), RunFolder(Location.parse(tmp_path)))

    sweep = opened(8)
    sweep.journal.variants = [Variant(settings=own, stages=plan.stored_stages()) for own, plan in sweep.decoders]
    sweep.add_trial()
    sweep.save()
    assert [variant.settings["encoder.name"] for variant in opened(8).journal.variants] == ["gru", "lsa"]
    assert [variant.settings["encoder.name"] for variant in opened(9).journal.variants] == ["gru"]


def test_a_trial_that_copies_cannot_win_or_stop_others(open_sweep):
    sweep, scheduler = open_sweep()
    sweep.journal.objective = Objective(max_copies=0.05)
    assert run_trial(sweep, scheduler, 1, copies=0.06) == ("copying", 25)
    assert run_trial(sweep, scheduler, 50, copies=0.05) == ("complete", 100)
    assert ranking.best(sweep.journal).number == 1


def test_with_mauve_as_the_objective_the_highest_wins_whatever_its_rppl(open_sweep):
    sweep, scheduler = open_sweep()
    sweep.journal.objective = Objective(mauve="gpt2")
    scores = [(50, 0.5), (10, 0.2), (60, 0.6), (90, 0.9)]
    states = [run_trial(sweep, scheduler, rppl, mauve=mauve)[0] for rppl, mauve in scores]
    assert states == ["complete", "stopped", "complete", "complete"]
    assert "MAUVE of 0.900 against 0.600" in ranking.verdict(sweep.journal, sweep.start)
    write_leaderboard(sweep.journal, sweep.start, sweep.folder.sweep, "title")
    assert "0.900" in (sweep.folder.sweep / "leaderboard.html").read_bytes().decode()


def test_a_trial_is_scored_for_copies_and_mauve_if_the_objective_names_them(trained, tmp_path):
    plan, cpu = RunFolder(Location.parse(trained)).plan({}), torch.device("cpu")
    objective = Objective(samples=50, max_copies=0.05, mauve=save_tiny(tmp_path, "gpt2"))
    scorer = TrialScorer(plan, objective, cpu)
    real, ours = scorer.real(plan), scorer.score(plan, plan.prior)
    assert real.copies == 1 > ours.copies
    assert 0 < ours.mauve <= 1
    assert TrialScorer(plan, Objective(samples=50), cpu).real(plan).loss == real.rppl != real.loss
