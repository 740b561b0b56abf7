"""Sweeps whose scores a test gives, with Tune's own searcher and scheduler but no Ray."""

from types import SimpleNamespace

from harness import builder_for

from nlo_core.events import ignore
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.trials import tuner
from ray_jobs.trials.recorder import Recorder
from ray_jobs.trials.state import SweepRequest, SweepState
from ray_jobs.trials.trial import replay, report
from tune_spaces.journal import Rung, Variant
from tune_spaces.space import SpaceFile

GRID = SpaceFile(search="grid", settings={"decoder.noise": [0.9, 2.0], "gan.penalty": [2, 3, 1, 4]})


class OneAtATime:
    """Passes results to Tune's searcher and scheduler and to the recorder, in the order that Tune's controller does."""

    def __init__(self, sweep):
        self.sweep, self.recorder = sweep, Recorder(sweep, ignore)
        self.searcher, self.scheduler, self.trials = tuner.optuna_search(sweep), tuner.asha(sweep), []
        for _ in sweep.ended():
            self.run(None)

    def start(self):
        name = str(len(self.trials))
        self.trials.append(trial := SimpleNamespace(trial_id=name, config=self.searcher.suggest(name)))
        self.scheduler.on_trial_add(None, trial)
        self.recorder.on_trial_start(0, self.trials, trial)
        return trial, self.sweep.trial_for(trial.config)

    def run(self, rppl, state=None, reason=None, **scores):
        """Run the next trial, which scores `rppl`, or that function of its settings, at every rung."""
        trial, entry = self.start()
        recorded = entry.model_copy(deep=True)
        for iteration, steps in enumerate(self.sweep.rungs):
            if not (result := replay(recorded, iteration)):
                score = rppl(entry.settings) if callable(rppl) else rppl
                rung = Rung(steps=steps, rppl=score, fppl=9, seconds=1, **scores)
                progress = "complete" if steps == self.sweep.rungs[-1] else "unfinished"
                result = report(
                    state or self.sweep.journal.disqualification(entry.settings, rung) or progress, rung, reason
                )
            result["training_iteration"] = iteration + 1
            result["done"] |= tuner._Deadline(self.recorder, ends_all=False)(trial.trial_id, result)
            if result["done"]:
                self.scheduler.on_trial_complete(None, trial, result)
            else:
                result["done"] = self.scheduler.on_trial_result(None, trial, result) == "STOP"
            self.recorder.on_trial_result(0, self.trials, trial, result)
            if result["done"]:
                self.searcher.on_trial_complete(trial.trial_id, result)
                break
            self.searcher.on_trial_result(trial.trial_id, result)
        return entry.state, entry.rungs[-1].steps


def sweep_opener(corpus, tmp_path):
    """A function that opens a sweep in `tmp_path`, and returns it with what runs its trials."""
    plan = builder_for(corpus, tmp_path / "stages", {"gan.steps": 100}).plan

    def opened(space=GRID, folder="", **options):
        request = SweepRequest("<b>$", space, **{"min_bleu": 20} | options)
        sweep = SweepState(plan, request, RunFolder(Location.parse(tmp_path / folder)))
        sweep.journal.min_bleu = 20
        sweep.journal.variants = [Variant(settings={"decoder.noise": n}, bleu=b) for n, b in ((0.9, 25), (2.0, 19))]
        if space is not GRID:
            sweep.journal.variants = [Variant(settings={}, bleu=25)]
        return sweep, OneAtATime(sweep)

    return opened
