"""`nlo status`, on runs that are finished, under way, failed and killed."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import flags, train_here

from nlo_core.events import Advanced, Finished, Started, TrialChanged
from nlo_core.pipeline import progress as module
from nlo_core.pipeline.progress import PROGRESS_FILE, Progress, StageProgress, read_progress
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage import lease
from nlo_core.storage.location import Location


def status(nlo, run):
    found = json.loads(nlo("status", run, "--json").ok().out)
    return found, {stage["name"]: stage for stage in found["stages"]}


def test_a_finished_run_has_each_stages_time_with_or_without_its_record(nlo, run):
    seconds = json.loads((run / "report/metrics.json").read_text())["seconds"]
    for _ in range(2):
        found, stages = status(nlo, run)
        assert (found["state"], found["holder"], found["error"]) == ("finished", None, None)
        assert {name: stage["seconds"] for name, stage in stages.items()} == seconds
        (run / PROGRESS_FILE).unlink(missing_ok=True)
    shutil.rmtree(next(run.glob("stages/evaluation-*")))
    assert status(nlo, run)[0]["state"] == "stopped"
    nlo("status", run / "model").refused("not a run folder")


def test_a_run_under_way_shows_its_holder_and_time_left_and_then_how_it_ended(nlo, corpus, run, monkeypatch):
    monkeypatch.setattr(module, "_SAVE_SECONDS", 0.1)
    reached, seen = threading.Event(), threading.Event()

    def pause_in_the_gan(event):
        gan = {stage.name: stage for stage in getattr(read_progress(Location.parse(run)), "stages", [])}.get("gan")
        if isinstance(event, Advanced) and gan and gan.seconds_left:
            reached.set()
            seen.wait(60)
            raise KeyboardInterrupt

    with ThreadPoolExecutor() as pool:
        training = pool.submit(train_here, corpus, run, {"gan.steps": 10**6}, listener=pause_in_the_gan)
        try:
            assert reached.wait(60)
            (found, stages), shown = status(nlo, run), nlo("status", run).ok().out
            running = (run / PROGRESS_FILE).read_bytes(), (run / ".lock").read_bytes()
        finally:
            seen.set()
        assert isinstance(training.exception(), KeyboardInterrupt)
    assert (found["state"], found["holder"]["pid"]) == ("running", os.getpid())
    assert [stages[name]["state"] for name in ("decoder", "gan", "evaluation")] == ["finished", "running", "waiting"]
    assert 50 < stages["gan"]["done"] < stages["gan"]["total"] == 10**6
    assert stages["gan"]["seconds_left"] > 60
    assert "/1,000,000" in shown
    assert f"wasserstein {stages['gan']['losses']['wasserstein']:.3g}" in shown
    assert f"Held by: process {os.getpid()} on " in shown
    assert status(nlo, run)[1]["gan"]["state"] == "stopped"

    monkeypatch.setattr(lease, "_MIN_WATCH_SECONDS", 0.3)
    for name, content in zip((PROGRESS_FILE, ".lock"), running, strict=True):  # what SIGKILL leaves
        (run / name).write_bytes(content)
    found, stages = status(nlo, run)
    assert (found["state"], found["holder"], stages["gan"]["state"]) == ("killed", None, "killed")


def test_a_failure_is_kept_until_the_run_finishes(nlo, corpus, run):
    with pytest.raises(Exception, match="diverged") as failure:
        train_here(corpus, run, {"gan.critic_learning_rate": 1e30})
    found, stages = status(nlo, run)
    assert (found["state"], stages["gan"]["state"], found["error"]) == ("failed", "failed", str(failure.value))
    assert f"Last error: {failure.value}" in nlo("status", run).ok().lines
    train_here(corpus, run)
    assert status(nlo, run)[0]["error"] is None


def test_work_that_is_no_stage_is_listed_while_it_lasts():
    progress = Progress(stages=[StageProgress(name="decoder", state="finished"), StageProgress(name="gan")])
    for event in (Started("Start Ray"), Started("Trials"), Advanced(2, 8)):
        progress(event)
    assert [(stage.name, stage.done) for stage in progress.stages] == [("decoder", None), ("Trials", 2), ("gan", None)]
    progress(Finished("Trials", 3.0, reused=False))
    assert [stage.state for stage in progress.stages] == ["finished", "finished", "waiting"]


def test_a_log_shows_the_losses_and_the_status_keeps_the_last_of_them(nlo, corpus, run, monkeypatch):
    monkeypatch.setattr("nlo_core.terminal._LOG_SECONDS", 0)
    log = nlo("train", corpus, "--out", run, *flags({"decoder.steps": 50}), "--overwrite", "--no-ray").ok().err
    last = RunFolder(Location.parse(run)).plan({}).decoder.curve()[-1]
    assert f"50/50 (loss {last['loss']:.3g}, valid_loss {last['valid_loss']:.3g}" in log
    assert status(nlo, run)[1]["decoder"]["losses"]["valid_loss"] == last["valid_loss"]


def test_a_sweeps_trials_are_listed_with_their_settings_and_scores(nlo, run):
    progress = Progress(state="finished")
    for number, state, rppl in ((1, "unfinished", None), (0, "unfinished", None), (0, "complete", 41.5)):
        progress(TrialChanged(number, state, {"gan.penalty": 3 + number}, rppl))
    (run / PROGRESS_FILE).write_text(progress.model_dump_json())
    rows = [line.split() for line in nlo("status", run).ok().lines][3:6]
    assert rows == [
        ["trial", "state", "gan.penalty", "RPPL"],
        ["0", "complete", "3", "41.50"],
        ["1", "unfinished", "4"],
    ]


def test_a_dry_run_in_json(nlo, corpus, run):
    found = json.loads(nlo("train", corpus, "--out", run, *flags({"gan.steps": 60}), "--dry-run", "--json").ok().out)
    assert (found["stages"]["decoder"], found["stages"]["gan"]) == ("finished", "would run")
    assert (found["settings"]["gan.steps"], found["replaces"]) == (60, ["prior/wgan"])
