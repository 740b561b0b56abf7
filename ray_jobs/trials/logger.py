"""A sweep in MLflow: a parent run with the winner's results and model, and a child for each trial."""

from nlo_core.evaluation.report.figures import Metrics
from nlo_core.events import Event, Listener, Measured, Point, TrialChanged, Validated
from nlo_core.metrics.intervals import mean_of
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import Tracking
from nlo_core.settings.flat import flatten
from ray_jobs.tracking import provenance, store
from ray_jobs.tracking.job import JobTracker
from ray_jobs.tracking.mlflow_run import PARENT, MlflowRun
from ray_jobs.trials.state import SweepState, describe
from tune_spaces import ranking
from tune_spaces.journal import Journal, Rung, State, Trial
from tune_spaces.leaderboard import FILES
from tune_spaces.selection import Finalists
from tune_spaces.verdict import changes, figures, verdict

_LONGEST_NAME = 250  # characters, which every store takes
_STATUS: dict[State, str] = {"unfinished": "RUNNING", "collapsed": "FAILED", "diverged": "FAILED", "failed": "FAILED"}


class SweepTracker(JobTracker):
    """Runs are found again by their tags, so a resumed sweep adds no second copy of any.

    Only a trial that could win has `valid_rppl`. The child whose `place` is 1 is the winner.
    """

    def __init__(self, uri: str, job: Job, sweep: SweepState, listener: Listener, register: str | None = None) -> None:
        super().__init__(uri, job, listener, register)
        self._sweep = sweep
        self._children: dict[int, MlflowRun] = {}
        self._running: set[int] = set()
        """The trials that MLflow may have as running."""

    @property
    def _journal(self) -> Journal:
        return self._sweep.journal

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        if not self.run:
            return
        with self.surviving_failure("The sweep goes on without it."):
            match event:
                case TrialChanged(number, state) if state == "unfinished" or number in self._running:
                    self._log_trial(self.run, self._journal.trials[number])
                case Measured(stage, curve) if self._is_shared(stage):
                    self.run.log_curve(curve, f"{stage}/")
                case Validated(stage) if self._is_shared(stage):
                    self.run.log_validation(event)

    def _is_shared(self, stage: str) -> bool:
        """Whether the parent has the stage's curves. With several decoders, each trial has its own."""
        plans = (plan for _, plan in self._sweep.decoders)
        return stage in ("encoder", "decoder") and len({plan.stages[stage].key for plan in plans}) == 1

    def finish(self, plan: Plan, metrics: Metrics) -> None:
        journal, folder = self._journal, self._sweep.folder
        with self.surviving_failure("The results are safe; repeat the command later to log them."), self.ending():
            parent = self.run or self.open()
            # A longer sweep logs again, and MLflow shows the value with the highest step.
            step = sum(len(trial.rungs) + (trial.state != "unfinished") for trial in journal.trials)
            step += len(journal.conclusion.seeds) if journal.conclusion else 0
            ranked = ranking.ranked(journal)
            for place, trial in enumerate(ranked, 1):
                self._log_trial(parent, trial).log_curve([{"step": step, "place": place} | self._mean(trial)])
            winner = self._children[ranked[0].number]
            winner.log_table("samples.json", metrics["samples"])
            winner.log_file(folder.report / "report.html")
            # These are tags, since a longer sweep may have another winner, and a parameter cannot change.
            best = {f"best.{key}": str(value) for key, value in ranked[0].settings.items()}
            parent.log_settings({}, {"nlo.best_trial": ranked[0].number, "nlo.verdict": verdict(journal), **best})
            parent.log_curve([{"step": step, "best_valid_rppl": ranked[0].rungs[-1].rppl} | figures(journal)])
            parent.log_table("leaderboard_table.json", ranking.as_table(journal))
            for file in [*(folder.sweep / name for name in FILES), folder.best]:
                parent.log_file(file)
            self._log_results(parent, plan, metrics, parent.id, step)

    def _mean(self, trial: Trial) -> Point:
        """The mean of the trial's objective over its replicates and the ends of its interval, if it has any."""
        finalists, name = Finalists.concluded(self._journal), f"mean_{self._journal.objective.metric.lower()}"
        if not finalists or trial.number not in finalists.scores:
            return {}
        mean, margin = mean_of([score.value for score in finalists.scores[trial.number]])
        return {name: mean, f"low/{name}": mean - (margin or 0), f"high/{name}": mean + (margin or 0)}

    def open(self) -> MlflowRun:
        sweep, journal = self._sweep, self._journal
        client = store.open_store(self.uri)
        self._experiment = store.experiment_id(client, self.uri)
        found = list(client.search_runs([self._experiment], f"tags.`nlo.sweep` = '{journal.id}'", max_results=50_000))
        trials = {int(run.data.tags["nlo.trial"]): run.info for run in found if "nlo.trial" in run.data.tags}
        self._children = {number: MlflowRun(client, info.run_id) for number, info in trials.items()}
        self._running = {number for number, info in trials.items() if info.status == "RUNNING"}
        parents = [run for run in found if "nlo.trial" not in run.data.tags]
        if not parents:
            tags = self._origin_tags() | {"nlo.job": "sweep", "nlo.sweep": journal.id, "nlo.space": journal.space}
            parents = [client.create_run(self._experiment, run_name=sweep.folder.root.name, tags=tags)]
        parent = self.run = MlflowRun(client, parents[0].info.run_id)
        shown = store.without_password(self.uri)
        sweep.folder.update(tracking=Tracking(uri=shown, run_id=parent.id, identity=journal.id))
        used = provenance.used_settings(sweep.plan)
        fixed = {key: used[key] for key in used if key not in sweep.start and not key.startswith("evaluation.")}
        parent.log_settings(fixed | flatten({"objective": journal.objective.model_dump()}))
        self._log_corpus(parent)
        parent.reopen()
        return parent

    def end(self, run: MlflowRun, status: str) -> None:
        """A stop may come after a trial has ended in the journal, and before MLflow has heard of that."""
        for number in sorted(self._running):
            state = self._journal.trials[number].state
            self._children[number].end("KILLED" if state == "unfinished" else _STATUS.get(state, "FINISHED"))
        self._running.clear()
        run.end(status)

    def _log_trial(self, parent: MlflowRun, trial: Trial) -> MlflowRun:
        client = parent.client
        if trial.number not in self._children:
            tags = {PARENT: parent.id, "nlo.sweep": self._journal.id, "nlo.trial": str(trial.number)}
            created = client.create_run(self._experiment, run_name=_name(self._journal, trial), tags=tags)
            self._children[trial.number] = MlflowRun(client, created.info.run_id)
        self._running.add(trial.number)
        child, bleu = self._children[trial.number], self._journal.bleu_of(trial)
        child.log_settings(trial.settings, {"nlo.state": trial.state, "nlo.reason": trial.reason})
        child.log_curve([] if bleu is None else [{"step": 0, "reconstruction_bleu": bleu}])
        child.log_curve([_point(rung) for rung in trial.rungs], "rung/")
        if trial.state == "complete":
            child.log_curve([_point(trial.rungs[-1])], "valid_")
        if trial.rungs:
            target = self._sweep.target
            plan = target.after(self._sweep.plan_of(trial), trial.rungs[-1].steps)
            for stage in [*([] if target.is_baseline else [plan.encoder, plan.decoder]), target.stage(plan)]:
                child.log_curve(stage.curve(), f"{stage.name}/")
        if (status := _STATUS.get(trial.state, "FINISHED")) != client.get_run(child.id).info.status:
            child.end(status)
        if status != "RUNNING":
            self._running.discard(trial.number)
        return child


def _name(journal: Journal, trial: Trial) -> str:
    differences = describe(changes(journal, trial)) or "the starting settings"
    return f"trial {trial.number}: {differences}"[:_LONGEST_NAME]


def _point(rung: Rung) -> Point:
    return {"step": rung.steps} | rung.model_dump(exclude={"steps", "seconds"}, exclude_none=True)
