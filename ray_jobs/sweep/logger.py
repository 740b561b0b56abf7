"""A sweep in MLflow: a parent run with the winner's results, and a child for each trial."""

from nlo_core.evaluation.report.run import Metrics
from nlo_core.events import Listener
from nlo_core.pipeline.driver import Tracker
from nlo_core.pipeline.run_folder import Tracking
from nlo_core.settings.flat import flatten
from ray_jobs.sweep.state import SweepState
from ray_jobs.tracking import store
from ray_jobs.tracking.mlflow_run import MlflowRun, RunLogger
from ray_jobs.tracking.training import log_results, run_tags
from tune_spaces import ranking
from tune_spaces.journal import Journal, State, Trial
from tune_spaces.leaderboard import FILES

_STATUS: dict[State, str] = {"unfinished": "RUNNING", "collapsed": "FAILED", "diverged": "FAILED", "failed": "FAILED"}


class SweepTracker(RunLogger, Tracker):
    """Runs are found again by their tags, so a resumed sweep adds no second copy of any."""

    def __init__(self, uri: str, sweep: SweepState, listener: Listener) -> None:
        super().__init__(uri, listener)
        self._sweep = sweep
        self._children: dict[int, MlflowRun] = {}

    @property
    def _journal(self) -> Journal:
        return self._sweep.journal

    def log_trial(self, trial: Trial) -> None:
        if self.run:
            with self.surviving_failure("The sweep goes on without it."):
                self._log_trial(self.run, trial)

    def finish(self, metrics: Metrics) -> None:
        journal, folder = self._journal, self._sweep.folder
        with self.surviving_failure("The results are safe; repeat the command later to log them."):
            parent = self.run or self.open()
            # A longer sweep logs again, and MLflow shows the value with the highest step.
            step = sum(len(trial.rungs) + (trial.state != "unfinished") for trial in journal.trials)
            ranked = ranking.ranked(journal)
            for place, trial in enumerate(ranked, 1):
                self._log_trial(parent, trial).log_curve([{"step": step, "place": place}])
            parent.client.set_tag(parent.id, "nlo.best_trial", str(ranked[0].number))
            parent.log_table("leaderboard_table.json", ranking.as_table(journal))
            for file in [*(folder.sweep / name for name in FILES), folder.best]:
                parent.log_file(file)
            log_results(parent, metrics, folder, step)
            self.end(parent, "FINISHED")

    def logged_run(self) -> Tracking | None:
        """Where the sweep was logged, if it was."""
        return self._sweep.folder.record().tracking if self.run else None

    def open(self) -> MlflowRun:
        sweep, journal = self._sweep, self._journal
        client = store.open_store(self.uri)
        self._experiment = store.experiment_id(client, self.uri)
        found = list(client.search_runs([self._experiment], f"tags.`nlo.sweep` = '{journal.id}'", max_results=50_000))
        self._children = {
            int(run.data.tags["nlo.trial"]): MlflowRun(client, run.info.run_id)
            for run in found
            if "nlo.trial" in run.data.tags
        }
        parents = [run for run in found if "nlo.trial" not in run.data.tags]
        if not parents:
            tags = run_tags(sweep.folder, sweep.plan) | {"nlo.sweep": journal.id, "nlo.space": journal.space}
            parents = [client.create_run(self._experiment, run_name=sweep.folder.root.name, tags=tags)]
        parent = self.run = MlflowRun(client, parents[0].info.run_id)
        shown = store.without_password(self.uri)
        sweep.folder.update(tracking=Tracking(uri=shown, run_id=parent.id, identity=journal.id))
        fixed = sweep.plan.settings.flat("evaluation")
        objective = flatten({"objective": journal.objective.model_dump()})
        parent.log_settings({key: value for key, value in fixed.items() if key not in sweep.start} | objective)
        client.update_run(parent.id, "RUNNING")
        return parent

    def end(self, run: MlflowRun, status: str) -> None:
        for trial in self._journal.trials:
            if trial.state == "unfinished" and trial.number in self._children:
                self._children[trial.number].end("KILLED")
        run.end(status)

    def _log_trial(self, parent: MlflowRun, trial: Trial) -> MlflowRun:
        client = parent.client
        if trial.number not in self._children:
            tags = {"mlflow.parentRunId": parent.id, "nlo.sweep": self._journal.id, "nlo.trial": str(trial.number)}
            created = client.create_run(self._experiment, run_name=f"trial {trial.number}", tags=tags)
            self._children[trial.number] = MlflowRun(client, created.info.run_id)
        child, bleu = self._children[trial.number], self._journal.bleu_of(trial)
        child.log_settings(trial.settings, {"nlo.state": trial.state, "nlo.reason": trial.reason})
        points = [
            {"step": rung.steps, "valid_rppl": rung.rppl, "valid_fppl": rung.fppl}
            | ({} if rung.frechet is None else {"frechet": rung.frechet})
            for rung in trial.rungs
        ]
        child.log_curve(points if bleu is None else [{"step": 0, "reconstruction_bleu": bleu}, *points])
        if trial.rungs:
            target = self._sweep.target
            stage = target.stage(target.after(self._sweep.plan_of(trial), trial.rungs[-1].steps))
            child.log_curve(stage.curve(), f"{stage.name}/")
        if (status := _STATUS.get(trial.state, "FINISHED")) != client.get_run(child.id).info.status:
            child.end(status)
        return child
