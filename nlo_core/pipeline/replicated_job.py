"""Training one run under several seeds, so that its figures come with the noise between seeds."""

from collections.abc import Sequence

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.evaluation.report.figures import Metrics, over_replicates
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.stage import Stage

_MOST_SEEDS = 100


class ReplicatedJob(Job):
    """Each replicate is a whole run in `seeds/SEED`. The folder itself has the first one's model, and the means.

    All keep their stages in one cache, so those that no seed changes are built once.
    """

    def __init__(
        self, plan: Plan, folder: RunFolder, corpus: Corpus | None, overwrite: bool, seeds: Sequence[int]
    ) -> None:
        """`plan` has the first of the seeds."""
        super().__init__(plan, folder, corpus, overwrite)
        self.seeds = list(seeds)
        self.replicates: dict[int, Job] = {}
        self.metrics: dict[int, Metrics] = {}
        """Each replicate's scores, once its report is published."""
        for seed in seeds:
            own_folder = folder.replicate(seed)
            keys = plan.stored_keys | (own_folder.stored_keys() if not overwrite else {})
            self.replicates[seed] = Job(Plan(plan.spec, plan.cache, keys).with_seed(seed), own_folder, None, overwrite)

    def check(self) -> None:
        super().check()
        for job in self.replicates.values():
            job.overwrite_option = self.overwrite_option
            job.folder.check_usable()
            job.check()

    def plans(self) -> list[Plan]:
        return [job.plan for job in self.replicates.values()]

    def named_stages(self) -> dict[str, Stage]:
        """A stage that only a later replicate has is named with its seed."""
        stages = super().named_stages()
        for plan in self.plans()[1:]:
            changed = (stage for name, stage in plan.stages.items() if stage.key != stages[name].key)
            stages |= {f"{stage.name}, seed {plan.settings.seed}": stage for stage in changed}
        return stages

    def choose(self, builder: Builder) -> Plan:
        builder.build(self.stages())
        for job in self.replicates.values():
            job.corpus_arguments = self.corpus_arguments
            with job.folder.locked():
                job.publish_model(job.plan)
        return self.plan

    def evaluate(self, builder: Builder, plan: Plan) -> None:
        builder.build(each.evaluation for each in self.plans())

    def publish_report(self, plan: Plan) -> Metrics:
        for seed, job in self.replicates.items():
            with job.folder.locked():
                self.metrics[seed] = job.publish_report(job.plan)
        return self.folder.publish_report(plan, self.report, over_replicates(self.metrics))


def job_for(plan: Plan, folder: RunFolder, corpus: Corpus | None, overwrite: bool, seeds: Sequence[int]) -> Job:
    """The job that trains the plan under each of the seeds, or else under its own alone."""
    if len(seeds) > 1:
        return ReplicatedJob(plan, folder, corpus, overwrite, seeds)
    return Job(plan, folder, corpus, overwrite)


def check_seeds(seeds: Sequence[int]) -> None:
    if len(set(seeds)) < len(seeds):
        raise NloError("--seeds names a seed twice. Its two replicates would be one, and the intervals too narrow.")
    if len(seeds) > _MOST_SEEDS:
        raise NloError(f"--seeds takes at most {_MOST_SEEDS} seeds; got {len(seeds):,}.")
