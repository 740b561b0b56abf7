"""What a sweep's trials train: a prior, or a language model."""

from collections.abc import Set
from dataclasses import dataclass

from nlo_core.baselines import BASELINES
from nlo_core.baselines.kind import BaselineKind
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.priors.kind import PriorKind
from nlo_core.settings.run import Settings


@dataclass(frozen=True)
class Target:
    kind: PriorKind | BaselineKind
    varies: bool = False
    """Whether the space searches the kind of prior or its steps, so that trials cannot be compared part of the way."""

    @property
    def section(self) -> str:
        """The section of the settings that the trials vary. It also names the stage."""
        return self.kind.section

    @property
    def is_baseline(self) -> bool:
        return isinstance(self.kind, BaselineKind)

    @property
    def has_rungs(self) -> bool:
        """Whether it can be scored early and carried on. A baseline's decaying learning rate rules that out."""
        has_steps = self.kind.takes_steps and "steps" in self.kind.settings.model_fields
        return has_steps and not (self.is_baseline or self.varies)

    @property
    def unsearchable(self) -> Set[str]:
        """Its settings that would make trials incomparable."""
        return self.kind.unsearchable if isinstance(self.kind, BaselineKind) else frozenset()

    def include(self, plan: Plan) -> Plan:
        """The plan of a run that trains it."""
        name = self.kind.name
        return plan.with_changes({"systems": [*plan.settings.systems, name]} if self.is_baseline else {"prior": name})

    def stage(self, plan: Plan) -> Stage:
        return plan.stages[self.section] if self.is_baseline else plan.prior

    def shared_stages(self, plan: Plan) -> list[Stage]:
        """The stages that a trial needs before its own. A baseline's trials need only the text."""
        if self.is_baseline:
            needed = {*self.stage(plan).ancestors, "constraints", "copy_filter"}
            return [stage for name, stage in plan.stages.items() if name in needed]
        own = {stage.name for stage in (*plan.priors.values(), *plan.baselines.values())}
        return [stage for stage in plan.training_stages() if own.isdisjoint([stage.name, *stage.ancestors])]

    def after(self, plan: Plan, steps: int) -> Plan:
        """The plan for one rung."""
        return plan.with_changes({f"{self.section}.steps": steps}) if self.has_rungs else plan


def targets_for(start: Settings) -> dict[str, Target]:
    """What a sweep from these settings may train, by section: the built-in kinds, and the run's own from outside."""
    baselines = (BASELINES[name] for name in (*BASELINES, *start.systems))
    kinds: list[PriorKind | BaselineKind] = [PRIORS[name] for name in (*PRIORS, *start.priors)]
    kinds += [kind for kind in baselines if kind.is_language_model]
    return {kind.section: Target(kind) for kind in kinds}
