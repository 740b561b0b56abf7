"""A setting works or is refused. One that is in no stage's key would have no effect."""

from collections.abc import Iterable, Mapping, Set

from nlo_core.baselines import BASELINES
from nlo_core.errors import NloError
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.priors import PRIORS


def refuse_unused(
    chosen: Iterable[str], plan: Plan, used: Set[str], folder: RunFolder, overruled: Mapping[str, str] | None = None
) -> None:
    """Refuse the first of the keys that a user has `chosen` which is not `used`, or is `overruled` for some reason.

    A value that only asks for what happens anyway is let through: the preset's, the run's own, or one that is off.
    """
    values, overruled = plan.settings.flat(), overruled or {}
    usual = resolve_settings(plan.settings.preset, {}).flat(), folder.stored_settings() or {}
    for key in chosen:
        works = (key in used and key not in overruled) or "." not in key or key.startswith("compute.")
        works |= key == "augmentation.max_corpus" and plan.settings.augmentation.copies > 0  # which chooses the stages
        if not works and values[key] and not any(each.get(key) == values[key] for each in usual):
            reason = overruled.get(key) or why_unused(key, plan)
            raise NloError(f"{key}={values[key]} would have no effect, because {reason}. Change that, or leave it out.")


def why_unused(key: str, plan: Plan) -> str:
    """Why no stage of the plan uses a setting, in words that can follow "because"."""
    section, _, name = key.partition(".")
    spec, settings = plan.spec, plan.settings
    if settings.init.model and key.startswith(settings.init.kept):
        return "--init keeps its model's"
    if section in BASELINES and section not in plan.stages:
        return f"--systems does not name {section}"
    for prior, kind in PRIORS.items():
        if kind.section == section and section not in plan.stages:
            return f"--prior does not name {prior}"
    if reason := getattr(settings, section).overruled().get(name):
        return str(reason)
    for component in (stage.kind.component for stage in plan.stages.values()):
        if component and component.address and component.section == section:
            return f"{component.address} has no use for it"
    if not spec.encoder.can_encode and (section in ("encoder", "augmentation") or name == "lexical"):
        return "--vectors leaves no encoder to call"
    if section == "augmentation":
        return (
            "the corpus is over augmentation.max_corpus" if settings.augmentation.copies else "augmentation.copies is 0"
        )
    if section == "decoder":
        return f"the {settings.decoder.name} decoder has no use for it over the {settings.encoder.name} encoder"
    if key == "sampling.max_copies":
        return "no prior of this run is a low-rank mixture, or starts from one"
    if section == "evaluation":
        return "this run lacks the labels, pairs, encoder or baseline that its study needs"
    if section == plan.prior.name or name in ("label_weight", "task_weight"):
        return (
            f"it needs labels, pairs or prose that this corpus lacks, or is not for the {settings.encoder.name} encoder"
        )
    return f"the {settings.encoder.name} encoder has no use for it"
