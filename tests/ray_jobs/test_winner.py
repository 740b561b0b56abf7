"""How replicates choose a sweep's winner, on synthetic objectives. No Ray is started."""

import math
import random
from types import SimpleNamespace

import pytest
from synthetic_sweeps import sweep_opener

from nlo_core.errors import NloError
from nlo_core.events import ignore
from ray_jobs.trials.replicates import Replicates
from tune_spaces import ranking
from tune_spaces.journal import Score
from tune_spaces.space import SpaceFile
from tune_spaces.verdict import figures, verdict

pytestmark = pytest.mark.filterwarnings("ignore:Choices for a categorical")


@pytest.fixture
def open_sweep(corpus, tmp_path):
    return sweep_opener(corpus, tmp_path)


def conclude(sweep, objective):
    """End the sweep, with `objective` of a replicate's settings in place of training and scoring it."""

    class Synthetic(Replicates):
        def _scores(self, plans):
            values = [objective(plan.settings.flat()) for plan in plans]
            return [value and Score(rppl=value, fppl=9) for value in values]

        def _measure_controls(self, *arguments):
            pass

    sweep.journal.conclusion = Synthetic(sweep, SimpleNamespace(listener=ignore, build=len), None).conclude()
    return sweep.journal


def synthetic_sweep(open_sweep, repeat, true_rppl):
    """A sweep of 12 trials over gan.penalty, which starts at 1. Every training has noise of its own."""
    luck = random.Random(repeat)

    def objective(settings):
        return luck.gauss(true_rppl(settings["gan.penalty"]), 4)

    space = SpaceFile(settings={"gan.penalty": {"low": 1e-3, "high": 1e3, "log": True}}, halving={"rungs": 1})
    sweep, tuning = open_sweep(space, folder=str(repeat))
    while sweep.has_trials_left():
        tuning.run(objective)
    return conclude(sweep, objective)


def test_a_setting_that_does_nothing_gives_no_winner(open_sweep):
    journals = [synthetic_sweep(open_sweep, repeat, lambda penalty: 187) for repeat in range(10)]
    kept = [journal for journal in journals if ranking.best(journal).number == 0]
    assert len(kept) >= 9
    assert all("keeps the starting settings" in verdict(journal) for journal in kept)
    assert all(figures(journal)["gain_low"] < 0 < figures(journal)["seed_noise"] for journal in kept)
    lucky = [min(journal.trials, key=lambda trial: trial.rungs[-1].rppl).number for journal in journals]
    assert lucky.count(0) <= 3  # the search alone would have named a winner


def test_a_sweep_from_a_bad_start_finds_a_winner(open_sweep):
    for repeat in range(3):
        journal = synthetic_sweep(open_sweep, repeat, lambda penalty: 150 + 20 * abs(math.log10(penalty) - 2))
        assert ranking.best(journal).settings["gan.penalty"] > 10
        assert "beat the starting settings" in verdict(journal)
        assert 0 < figures(journal)["gain_low"] < figures(journal)["gain"] < 0.3


def four_trials(open_sweep, **options):
    """The penalties 2, 3, 1 and 4, each better than the one before. The third is the start."""
    sweep, tuning = open_sweep(**options)
    for rppl in (52, 50.6, 50.3, 50):
        tuning.run(rppl)
    return sweep


def test_finalists_rank_by_their_replicates_and_tie_within_the_noise(open_sweep):
    means = {2: 40, 3: 40.5, 1: 50, 4: 60}
    journal = conclude(four_trials(open_sweep), lambda own: means[own["gan.penalty"]] + own["seed"] - 2)
    entries = ranking.leaderboard(journal)
    assert [(entry.name, entry.rank, entry.tied, entry.mean) for entry in entries] == [
        ("0", 1, True, 40),
        ("1", 1, True, 40.5),
        ("2", 3, False, 50),
        ("3", 4, False, 60),
    ]
    assert figures(journal)["seed_noise"] == pytest.approx(1)
    assert figures(journal)["gain"] == pytest.approx(0.2)
    assert "control" not in verdict(journal)
    for gaussian, words in ((30, "A control does better"), (41, "A control does as well")):
        journal.conclusion.gaussian = [Score(rppl=gaussian, fppl=9)] * 3
        assert words in verdict(journal)
        assert figures(journal)["control/gaussian/rppl"] == gaussian


def test_the_gain_of_the_noise_is_told_apart_from_the_gans(open_sweep):
    def objective(own):
        return 100 - 10 * own["sampling.noise"] - 5 * (own["gan.penalty"] - 1)

    sweep, tuning = open_sweep(SpaceFile(search="grid", settings={"sampling.noise": [0, 1], "gan.penalty": [1, 2]}))
    while sweep.has_trials_left():
        tuning.run(objective)
    found = figures(conclude(sweep, objective))
    assert (found["gain"], found["gain_of_noise"]) == pytest.approx((0.15, 0.1))


def test_a_trial_that_diverges_under_another_seed_cannot_win(open_sweep):
    def objective(own):
        return {4: None if own["seed"] == 2 else 1}.get(own["gan.penalty"], 50 + own["seed"])

    journal = conclude(four_trials(open_sweep), objective)
    assert ranking.best(journal) is journal.starting_trial()
    assert "under another seed" in ranking.leaderboard(journal)[3].reason


def test_without_replicates_the_verdict_says_that_the_lead_may_be_chance(open_sweep):
    sweep = four_trials(open_sweep, replicates=0)
    assert ranking.best(conclude(sweep, None)).number == 3
    assert "may be chance" in verdict(sweep.journal)
    assert sweep.is_concluded()
    sweep.save()
    assert (open_sweep()[0].journal.replicates, open_sweep(replicates=2)[0].is_concluded()) == (0, False)
    with pytest.raises(NloError, match="One replicate"):
        open_sweep(replicates=1)


@pytest.mark.parametrize(
    ("settings", "trained_again"),
    [({"gan.penalty": [1, 2]}, {"gan"}), ({"decoder.noise": [0.9, 2.0]}, {"gan", "decoder"})],
)
def test_a_replicate_keeps_the_networks_that_all_trials_share(open_sweep, settings, trained_again):
    sweep, _ = open_sweep(SpaceFile(settings=settings))
    before, after = sweep.plan.stored_stages(), sweep.replicate(sweep.start, 7).stored_stages()
    assert {name for name in before if before[name] != after[name]} == {*trained_again, "evaluation"}
