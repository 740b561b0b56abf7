"""Which trials go on and how they rank, given their scores. No Ray is started."""

import math
from types import SimpleNamespace

import pytest
import torch
from harness import builder_for
from ray import tune
from synthetic_sweeps import sweep_opener
from tiny_models import save_tiny

from nlo_core.errors import NloError, RunFailedError
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.storage.location import Location
from ray_jobs.trials import spaces, tuner
from ray_jobs.trials.scorer import TrialScorer
from ray_jobs.trials.state import SweepRequest, SweepState
from tune_spaces import ranking
from tune_spaces.journal import Objective, Rung, Variant
from tune_spaces.leaderboard import write_leaderboard
from tune_spaces.space import SpaceFile
from tune_spaces.verdict import verdict

pytestmark = pytest.mark.filterwarnings("ignore:Choices for a categorical")


@pytest.fixture
def open_sweep(corpus, tmp_path):
    return sweep_opener(corpus, tmp_path)


def search(open_sweep, settings, count, objective, **options):
    sweep, tuning = open_sweep(SpaceFile(settings=settings), **options)
    while len(sweep.journal.trials) < count:
        tuning.run(objective)
    return [trial.settings for trial in sweep.journal.trials]


def test_the_search_begins_at_the_start_closes_in_on_a_minimum_and_resumes_as_if_unbroken(open_sweep):
    def objective(point):
        return 1 + abs(math.log10(point["gan.penalty"]) - 2)

    settings = {"gan.penalty": {"low": 1e-3, "high": 1e3, "log": True}}
    points = search(open_sweep, settings, 24, objective)
    assert points[0] == open_sweep(SpaceFile(settings=settings))[0].start
    assert sum(point["gan.penalty"] > 10 for point in points[-12:]) >= 8  # a third of random draws would be
    assert all(float(f"{point['gan.penalty']:.3g}") == point["gan.penalty"] for point in points)
    for count in (3, 9):
        assert search(open_sweep, settings, count, objective, folder="broken") == points[:count]


def test_a_small_space_is_tried_once_through_with_values_of_the_settings_type(open_sweep):
    settings = {"gan.layers": [2, 3, 3], "gan.betas": [[0, 0.9], [0.5, 0.9]]}
    sweep, tuning = open_sweep(SpaceFile(settings=settings), trials=50)
    for _ in range(sweep.wanted):
        tuning.run(lambda point: point["gan.layers"])
    assert len(sweep.journal.trials) == sweep.space.size == 4
    ranges = {"gan.hidden": {"low": 0.3, "high": 2, "relative": True}}
    assert {type(point["gan.hidden"]) for point in search(open_sweep, ranges, 3, 1, folder="ranges")} == {int}


def test_tunes_domains_become_a_space_and_come_back():
    domains = {
        "gan": {"penalty": tune.loguniform(0.1, 10), "layers": tune.randint(2, 5)},
        "decoder.noise": tune.quniform(0.2, 0.6, 0.2),
        "gan.hidden": tune.choice([8, 16]),
    }
    space = spaces.from_python(domains, {"objective": {"samples": 50}}).around(resolve_settings("cpu", {}))
    assert space.choices == {"decoder.noise": [0.2, 0.4, 0.6], "gan.hidden": [8, 16]}
    assert (space.objective.samples, space.spans["gan.penalty"].log, space.spans["gan.layers"].high) == (50, True, 4)
    assert {spaces.param_space(space)["gan.layers"].sample() for _ in range(200)} == {2, 3, 4}
    assert spaces.from_python({"gan.layers": tune.grid_search([2, 3])}, {}).search == "grid"
    assert spaces.from_python("noise", {"halving": {"rungs": 2}}).halving.rungs == 2
    for bad in ({"gan.penalty": tune.randn()}, {"gan.layers": tune.grid_search([2]), "gan.hidden": [8]}, {}):
        with pytest.raises(NloError):
            spaces.from_python(bad, {})


def test_asha_stops_a_poor_trial_also_after_a_resume_but_never_the_starting_settings(open_sweep):
    assert open_sweep()[1].run(50) == ("complete", 100)
    assert open_sweep()[1].run(60) == ("stopped", 25)
    assert open_sweep()[1].run(70) == ("complete", 100)
    assert open_sweep()[1].run(40) == ("complete", 100)


def test_a_trial_under_the_floor_or_collapsed_cannot_win_or_stop_others(open_sweep):
    sweep, tuning = open_sweep()
    assert tuning.run(1, state="collapsed", reason="<i>") == ("collapsed", 25)
    assert open_sweep()[1].run(50) == ("complete", 100)
    sweep, tuning = open_sweep()
    assert [tuning.run(rppl)[0] for rppl in (55, 60, 2)] == ["complete", "stopped", "low BLEU"]
    assert [trial.number for trial in ranking.ranked(sweep.journal)] == [1, 2, 3, 4, 0]
    write_leaderboard(sweep.journal, sweep.folder.sweep, "title")
    page = (sweep.folder.sweep / "leaderboard.html").read_bytes().decode()
    assert "&lt;i&gt;" in page
    assert "<b>" not in page


def test_a_space_may_search_the_prior_and_its_steps(open_sweep):
    sweep, _ = open_sweep(SpaceFile(settings={"prior": ["wgan", "gmm"], "gan.steps": [10, 20], "gmm.rank": [2, 4]}))
    assert (sweep.rungs, sweep.wanted) == ([1], 8)
    assert {"gan.steps", "gmm.rank"} <= sweep.used_settings()
    assert [sweep.target.stage(sweep.plan_at({"prior": name})).name for name in ("wgan", "gmm")] == ["gan", "gmm"]
    assert open_sweep(SpaceFile(settings={"gan.steps": [10, 20]}))[0].rungs == [1]


def test_a_trial_that_cannot_get_down_to_the_fppl_cannot_win(open_sweep):
    sweep, _ = open_sweep()
    rung = Rung(steps=1, seconds=1, rppl=1, fppl=11, fppl_goal=10)
    assert [sweep.journal.disqualification(sweep.start, rung, last) for last in (False, True)] == [None, "high FPPL"]


def test_a_spent_budget_lets_one_trial_finish_and_leaves_the_rest_for_later(open_sweep):
    sweep, tuning = open_sweep(time_budget=0)
    limited = tuner._UntilDeadline(tuner.optuna_search(sweep), 2, tuning.recorder, replays=0)
    assert limited.suggest("first") == {"decoder.noise": 0.9, "gan.penalty": 2}
    assert tuning.run(50) == ("complete", 100)
    assert limited.suggest("second") == limited.FINISHED
    assert tuning.run(40) == ("unfinished", 25)
    sweep, tuning = open_sweep()
    assert tuning.run(45) == ("complete", 100)
    assert [rung.rppl for rung in sweep.journal.trials[1].rungs] == [40, 45, 45]


def test_a_trial_that_tune_gives_up_on_fails_and_the_next_command_tries_it_again(open_sweep, tmp_path):
    sweep, tuning = open_sweep(trials=2)
    trial, entry = tuning.start()
    (error_file := tmp_path / "error.txt").write_text("Traceback\nkilled")
    tuning.recorder.on_trial_error(0, [], SimpleNamespace(**vars(trial), num_failures=1))
    assert (entry.state, tuning.recorder.interrupted) == ("unfinished", {0})
    tuning.recorder.on_trial_error(0, [], SimpleNamespace(**vars(trial), num_failures=4, error_file=error_file))
    assert (entry.state, entry.reason) == ("failed", "killed")
    sweep, tuning = open_sweep(trials=2)
    assert tuning.run(50) == ("complete", 100)
    assert len(sweep.journal.trials) == 1


def test_a_full_disk_ends_the_sweep(open_sweep):
    _, tuning = open_sweep(trials=1)
    with pytest.raises(RunFailedError, match="disk is full"):
        tuning.recorder.on_trial_result(0, [], tuning.start()[0], {"halt": "The disk is full."})


def fitted_sweep(corpus, folder, keep_bleu):
    plan = builder_for(corpus, folder / "stages", {"decoder.keep_bleu": keep_bleu}).plan
    space = SpaceFile(search="grid", settings={"decoder.noise": [0.9, 2.0]})
    return plan, SweepState(plan, SweepRequest("noise", space, min_bleu=0), RunFolder(Location.parse(folder)))


def test_the_trial_of_the_starting_settings_is_what_train_gives(corpus, tmp_path):
    plan, sweep = fitted_sweep(corpus, tmp_path, 0.65)
    start, other = (sweep.plan_of(sweep.trial_for(point)) for point in sweep.space.grid())
    assert start.stored_stages() == plan.stored_stages()
    assert other.settings.decoder.keep_bleu is None


def test_a_sweep_of_a_built_in_space_keeps_the_objective_that_it_began_with(corpus, tmp_path):
    plan, folder = builder_for(corpus, tmp_path / "stages").plan, RunFolder(Location.parse(tmp_path))

    def opened(**objective):
        space = spaces.from_python("joint", {"objective": objective} if objective else {})
        return SweepState(plan, SweepRequest("joint", space), folder)

    assert opened().journal.objective.fppl == 0.1
    earlier = opened(temperature=0.85)
    earlier.trial_for(earlier.start)
    earlier.save()
    assert (opened().journal.id, opened().space.objective.fppl) == (earlier.journal.id, None)
    assert opened(temperature=1).journal.id != earlier.journal.id


def test_another_share_of_bleu_to_keep_is_another_sweep(corpus, tmp_path):
    _, sweep = fitted_sweep(corpus, tmp_path, 0.65)
    sweep.trial_for(next(sweep.space.grid()))
    sweep.save()
    assert len(fitted_sweep(corpus, tmp_path, 0.65)[1].journal.trials) == 1
    with pytest.raises(NloError, match="another corpus, space or settings"):
        fitted_sweep(corpus, tmp_path, 0.5)[1].check_overwrite()


def test_a_sweep_that_goes_on_with_other_settings_never_returns_to_the_stages_of_the_first(corpus, tmp_path):
    def go_on(changes):
        plan = builder_for(corpus, tmp_path / "stages", {"systems": ["ngram"]} | changes).plan
        space = SpaceFile(search="grid", settings={"gan.penalty": [1]})
        sweep = SweepState(plan, SweepRequest("space", space), RunFolder(Location.parse(tmp_path)))
        sweep.trial_for(next(sweep.space.grid()))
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
        space = SpaceFile(search="grid", settings={"encoder.name": ["gru", "lsa"]})
        return SweepState(plan, SweepRequest("space", space, min_bleu=0), RunFolder(Location.parse(tmp_path)))

    sweep = opened(8)
    sweep.journal.variants = [Variant(settings=own, stages=plan.stored_stages()) for own, plan in sweep.decoders]
    sweep.trial_for(next(sweep.space.grid()))
    sweep.save()
    assert [variant.settings["encoder.name"] for variant in opened(8).journal.variants] == ["gru", "lsa"]
    assert [variant.settings["encoder.name"] for variant in opened(9).journal.variants] == ["gru"]


def test_a_trial_that_copies_cannot_win_or_stop_others(open_sweep):
    sweep, tuning = open_sweep()
    sweep.journal.objective = Objective(max_copies=0.05)
    assert tuning.run(1, copies=0.06) == ("copying", 25)
    assert tuning.run(50, copies=0.05) == ("complete", 100)
    assert ranking.best(sweep.journal).number == 1


def test_with_mauve_as_the_objective_the_highest_wins_whatever_its_rppl(open_sweep):
    sweep, tuning = open_sweep()
    sweep.journal.objective = Objective(mauve="gpt2")
    scores = [(50, 0.5), (10, 0.2), (60, 0.6), (90, 0.9)]
    states = [tuning.run(rppl, mauve=mauve)[0] for rppl, mauve in scores]
    assert states == ["complete", "stopped", "complete", "complete"]
    assert "0.900 against 0.600" in verdict(sweep.journal)
    write_leaderboard(sweep.journal, sweep.folder.sweep, "title")
    assert "0.900" in (sweep.folder.sweep / "leaderboard.html").read_bytes().decode()


def test_a_trial_is_scored_at_exactly_the_fppl_that_it_has_to_match(trained):
    plan, cpu = RunFolder(Location.parse(trained)).plan({}), torch.device("cpu")
    scorer = TrialScorer(plan, Objective(samples=200, temperature=0.7), cpu)
    share = scorer.score(plan, plan.prior).fppl / scorer.real(plan).fppl
    matched, missed = (
        TrialScorer(plan, Objective(samples=200, fppl=f), cpu).score(plan, plan.prior) for f in (share, 0.01)
    )
    assert matched.fppl == matched.fppl_goal
    assert missed.misses_fppl


def test_a_trial_is_scored_for_copies_and_mauve_if_the_objective_names_them(trained, tmp_path):
    plan, cpu = RunFolder(Location.parse(trained)).plan({}), torch.device("cpu")
    objective = Objective(samples=50, max_copies=0.05, mauve=save_tiny(tmp_path, "gpt2"))
    scorer = TrialScorer(plan, objective, cpu)
    real, ours = scorer.real(plan), scorer.score(plan, plan.prior)
    assert real.copies == 1 > ours.copies
    assert 0 < ours.mauve <= 1
    assert TrialScorer(plan, Objective(samples=50), cpu).real(plan).loss == real.rppl != real.loss
