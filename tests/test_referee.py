"""Which trials go on and how they rank, given their scores. No Ray is started."""

import time

import pytest
from harness import builder_for

from nlo_core.errors import RunFailedError
from nlo_core.events import ignore
from nlo_core.report.leaderboard import write_leaderboard
from nlo_core.run_folder import RunFolder
from nlo_core.storage import Location
from nlo_core.sweeps import ranking
from nlo_core.sweeps.journal import Conclusion, Variant
from ray_jobs.sweep.referee import Referee
from ray_jobs.sweep.study import Brief, Study
from tune_spaces.space import SpaceFile


@pytest.fixture
def open_study(corpus, tmp_path):
    plan = builder_for(corpus, tmp_path / "stages", {"gan.steps": 100}).plan
    settings = {"decoder.noise": [0.9, 2.0], "gan.penalty": [2, 3, 1, 4]}
    space = SpaceFile(search="grid", settings=settings).around(plan.settings)

    def opened(**options):
        study = Study(plan, Brief("<b>$", space, **options), RunFolder(Location.parse(tmp_path)))
        study.journal.min_bleu = 20
        study.journal.variants = [Variant(settings={"decoder.noise": n}, bleu=b) for n, b in ((0.9, 25), (2.0, 19))]
        return study, Referee(study, ignore, lambda trial: None)

    return opened


def play(study, referee, rppl, **verdict):
    """Run the next trial, which scores `rppl` at every rung."""
    trial = referee.next_trial()
    for steps in study.rungs[len(trial.rungs) :]:
        if not referee.goes_on(trial.number, {"steps": steps, "rppl": rppl, "fppl": 9, "seconds": 1} | verdict):
            break
    return trial.state, trial.rungs[-1].steps


def test_asha_stops_a_poor_trial_also_after_a_resume_but_never_the_starting_settings(open_study):
    assert play(*open_study(), 50) == ("complete", 100)
    assert play(*open_study(), 60) == ("stopped", 25)
    assert play(*open_study(), 70) == ("complete", 100)
    assert play(*open_study(), 40) == ("complete", 100)


def test_a_trial_under_the_floor_or_collapsed_cannot_win_or_stop_others(open_study):
    study, referee = open_study()
    assert play(study, referee, 1, state="collapsed", reason="<i>") == ("collapsed", 25)
    assert play(*open_study(), 50) == ("complete", 100)
    study, referee = open_study()
    assert [play(study, referee, rppl)[0] for rppl in (55, 60, 2)] == ["complete", "stopped", "low BLEU"]
    assert [trial.number for trial in ranking.ranked(study.journal)] == [1, 2, 3, 4, 0]
    write_leaderboard(study.journal, study.folder.sweep, "title")
    page = (study.folder.sweep / "leaderboard.html").read_bytes().decode()
    assert "&lt;i&gt;" in page
    assert "<b>" not in page


def test_gaps_within_the_spread_are_ties(open_study):
    study, referee = open_study()
    for rppl in (52, 50.6, 50.3, 50):
        play(study, referee, rppl)
    study.journal.conclusion = Conclusion(best=3, reseeded=[50, 50.2, 49.7], decodings=[])
    entries = ranking.leaderboard(study.journal)
    assert [(entry.name, entry.rank, entry.tied) for entry in entries] == [
        ("3", 1, True),
        ("2", 1, True),
        ("1", 3, False),
        ("0", 4, False),
    ]


def test_a_spent_budget_lets_one_trial_finish_and_leaves_the_rest_for_later(open_study):
    study, referee = open_study(deadline=time.monotonic() - 1)
    slow = referee.next_trial()
    assert play(study, referee, 50) == ("complete", 100)
    assert not referee.goes_on(slow.number, {"steps": 25, "rppl": 40, "fppl": 9, "seconds": 1})
    assert referee.next_trial() is None
    resumed = open_study()[1].next_trial()
    assert (resumed.number, len(resumed.rungs)) == (slow.number, 1)


def test_a_lost_trial_starts_again_before_any_other_and_fails_on_its_fourth_loss(open_study):
    study, referee = open_study(trials=2)
    for _ in range(4):
        assert referee.next_trial().number == 0
        referee.lost(0, "killed")
    assert (study.journal.trials[0].state, study.journal.trials[0].reason) == ("failed", "killed")
    assert referee.next_trial().number == 1
    assert open_study(trials=2)[1].next_trial().number == 0


def test_a_full_disk_ends_the_sweep(open_study):
    _, referee = open_study(trials=1)
    with pytest.raises(RunFailedError, match="disk is full"):
        referee.goes_on(referee.next_trial().number, {"halt": "The disk is full."})
