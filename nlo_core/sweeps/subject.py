"""What a sweep's trials train: a prior, or a baseline."""

from dataclasses import dataclass

from nlo_core.config import LANGUAGE_MODELS, PRIOR_SECTIONS
from nlo_core.stages.plan import Plan
from nlo_core.stages.stage import Stage


@dataclass(frozen=True)
class Subject:
    name: str
    """Of its settings, and of its stage."""

    @property
    def is_baseline(self) -> bool:
        return self.name in LANGUAGE_MODELS

    @property
    def has_rungs(self) -> bool:
        """Whether it can be scored early and carried on. A decaying learning rate makes an early score misleading."""
        return self.name in ("gan", "flow")

    def adopt(self, plan: Plan) -> Plan:
        """The plan of a run that has this subject."""
        if self.is_baseline:
            return plan.with_changes({"systems": [*plan.settings.systems, self.name]})
        return plan.with_changes({"prior": next(prior for prior, own in PRIOR_SECTIONS.items() if own == self.name)})

    def stage(self, plan: Plan) -> Stage:
        return plan.baselines[self.name] if self.is_baseline else plan.prior

    def after(self, plan: Plan, steps: int) -> Plan:
        """The plan for one rung."""
        return plan.with_changes({f"{self.name}.steps": steps}) if self.has_rungs else plan
