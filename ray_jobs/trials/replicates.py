"""The end of a sweep: its best trials and its starting settings are trained again under new seeds, and compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nlo_core.errors import DivergedError
from nlo_core.events import Notice, Started
from nlo_core.networks.prior import collapse_evidence
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import LocalRunner, Runner
from nlo_core.pipeline.stage import Stage
from ray_jobs.trials.measuring import measure
from ray_jobs.trials.scorer import TrialScorer
from ray_jobs.trials.state import SweepState
from tune_spaces import ranking
from tune_spaces.journal import Conclusion, Score, Trial
from tune_spaces.selection import Finalists, to_train_again
from tune_spaces.space import of_the_prior
from tune_spaces.target import Target


@dataclass(frozen=True)
class Replicates:
    """Trains and scores a sweep's replicates. Their stages are stored, so a stopped sweep only scores them again."""

    sweep: SweepState
    builder: Builder
    runner_for: Callable[[Sequence[Stage]], Runner]
    """Gives a runner whose schedule lays out these stages."""

    def conclude(self) -> Conclusion:
        """Choose the winner, and measure what the leaderboard shows beside it."""
        sweep, journal = self.sweep, self.sweep.journal
        seeds = [] if sweep.out_of_time() else sweep.replicate_seeds()
        trials, replicates = to_train_again(journal) if seeds else [], dict[int, list[Score | None]]()
        if trials:
            numbers = ", ".join(str(trial.number) for trial in trials)
            self.builder.listener(Notice(f"Training trials {numbers} again, each under {len(seeds)} new seeds."))
            scores = iter(self._scores([sweep.replicate(trial.settings, seed) for trial in trials for seed in seeds]))
            replicates = {trial.number: [next(scores) for _ in seeds] for trial in trials}
        finalists = Finalists.of(journal, replicates)
        best = journal.trials[finalists.winner] if finalists else ranking.best(journal)
        assert best is not None
        conclusion = Conclusion(best=best.number, seeds=seeds, replicates=replicates, decodings=[])
        self.builder.build(sweep.plan_of(best).training_stages())
        if not sweep.target.is_baseline:
            self._measure_controls(conclusion, best, seeds if finalists else [])
        if finalists and finalists.challenger is not None:
            conclusion.with_starting_prior = self._with_starting_prior(journal.trials[finalists.challenger], seeds)
        return conclusion

    def _with_starting_prior(self, trial: Trial, seeds: list[int]) -> list[Score]:
        """The trial's scores without its changes to the prior, if it has both those and others."""
        sweep = self.sweep
        point = trial.settings | of_the_prior(sweep.start)
        if point in (trial.settings, sweep.start):
            return []
        scores = self._scores([sweep.replicate(point, seed) for seed in seeds])
        return [score for score in scores if score] if all(scores) else []

    def _measure_controls(self, conclusion: Conclusion, best: Trial, seeds: list[int]) -> None:
        sweep, plan = self.sweep, self.sweep.plan_of(best)
        replicates = [sweep.replicate(best.settings, seed) for seed in seeds]
        others = [sweep.plan_at(best.settings | variant.settings) for variant in sweep.journal.variants]
        tasks: list[Callable[[TrialScorer], object]] = [
            *(partial(TrialScorer.score, plan=each, stage=each.gaussian) for each in replicates),
            *(partial(_decodings, plan, other) for other in others),
        ]
        self.builder.listener(Started("Score the winner's controls"))
        results = measure(plan, sweep.journal.scored_by, self.builder.runner, tasks)
        conclusion.gaussian, conclusion.decodings = results[: len(seeds)], results[len(seeds) :]

    def _scores(self, plans: list[Plan]) -> list[Score | None]:
        """Each plan's score, or `None` if it fails. Decoders train on Ray Train, and priors where they are scored."""
        sweep = self.sweep
        stages = list({stage.key: stage for plan in plans for stage in sweep.target.shared_stages(plan)}.values())
        if unfinished := [stage for stage in stages if not stage.finished()]:
            builder = replace(self.builder, runner=self.runner_for(unfinished), names=sweep.name_stages(plans))
            builder.build(stages, past_divergence=True)
        self.builder.listener(Started("Train and score the replicates"))
        tasks = [partial(_train_and_score, sweep.target, plan) for plan in plans]
        return measure(sweep.plan, sweep.journal.scored_by, self.builder.runner, tasks)


def _train_and_score(target: Target, plan: Plan, scorer: TrialScorer) -> Score | None:
    if not all(stage.finished() for stage in target.shared_stages(plan)):  # its decoder has diverged
        return None
    stage = target.stage(plan)
    try:
        Builder(LocalRunner(scorer.device)).build([stage])
        return None if collapse_evidence(stage.summary().get("last", {"step": 0})) else scorer.score(plan, stage)
    except DivergedError:
        return None


def _decodings(best: Plan, plan: Plan, scorer: TrialScorer) -> list[str] | None:
    return scorer.decodings(plan) if plan.prior.key == best.prior.key and plan.decoder.finished() else None
