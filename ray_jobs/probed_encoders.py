"""Which encoders `nlo probe` tests: a model's own, or each of a sweep's."""

from nlo_core.errors import NloError
from nlo_core.evaluation.probes.job import ProbedEncoder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import settings_from
from nlo_core.pipeline.spec import RunSpec
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.parts import Part
from ray_jobs.trials.state import journal_file, journal_keys, settings_of
from tune_spaces import ranking
from tune_spaces.journal import Journal


def own_encoder(run: Location) -> ProbedEncoder:
    folder = ModelFolder.open(run).part("encoder")
    named = RunFolder(run).is_run() and RunFolder(run).record().survey
    return ProbedEncoder(RunFolder(run).plan({}).settings.encoder.name if named else Part.open(folder).kind, folder)


def swept_encoders(run: Location) -> list[ProbedEncoder]:
    """A sweep's encoders, each with the scores of its best trial, in the leaderboard's order.

    An encoder over which the prior diverged has no perplexities, and can still be probed.
    """
    folder = RunFolder(run)
    if (journal := Journal.read(journal_file(folder))) is None:
        raise NloError(f"--every-encoder is for a sweep, and {run} holds none. Try `nlo sweep --space encoder`.")
    cache, start, found = folder.plan({}).cache, settings_from(journal.start), dict[str, ProbedEncoder]()
    keys = journal_keys(journal, cache, outdated_too=True)
    for trial in (each for each in ranking.ranked(journal) if each.rungs or each.state == "diverged"):
        plan = Plan(RunSpec(settings_of(trial, start), journal.survey, trial.pretrained), cache, keys)
        if not plan.encoder.intact():
            if not trial.rungs:  # it may be the encoder itself that diverged
                continue
            raise NloError(f"{plan.encoder.folder} is gone. Repeat the `nlo sweep` command to make it again.")
        section = f"{plan.settings.encoder.name}."
        own = {key: value for key, value in trial.settings.items() if key.startswith(("encoder.", section))}
        name = " ".join([str(own.pop("encoder.name", section[:-1])), *(f"{key}={value}" for key, value in own.items())])
        known = {"trial": trial.number, "width": plan.encoder.summary()["width"], "bleu": journal.bleu_of(trial)}
        known |= {key: getattr(trial.rungs[-1], key) if trial.rungs else None for key in ("rppl", "fppl")}
        found.setdefault(plan.encoder.key, ProbedEncoder(name, plan.encoder.part, known))
    if not found:
        raise NloError(f"No trial of the sweep in {run} has been scored yet.")
    return list(found.values())
