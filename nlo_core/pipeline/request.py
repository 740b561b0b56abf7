"""From what a user asks for to a checked plan. The command line and `OutlineModel.train` both come through here."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TypeVar

from nlo_core.corpus.splits import Splitter
from nlo_core.corpus.survey import Corpus, Survey, survey
from nlo_core.encoders.external import EXTERNAL
from nlo_core.encoders.kind import Identity
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice, ignore
from nlo_core.kernels.devices import gpu_count
from nlo_core.networks.wgan_step import GanSettings
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.earlier_model import EarlierModel, refuse_changes
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.planning import minutes
from nlo_core.pipeline.planning.hardware import Hardware, this_machine
from nlo_core.pipeline.planning.sizes import SizeEstimator
from nlo_core.pipeline.replicated_job import check_seeds, job_for
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import (
    SettingsFile,
    change_settings,
    known_settings,
    layered,
    resolve_settings,
    settings_from,
    with_current_checksums,
)
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.unused import refuse_unused
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import ComputeSettings, InitSettings, Settings
from nlo_core.storage import migrate
from nlo_core.storage.location import Location

JobKind = TypeVar("JobKind", bound=Job)

_MOST_LISTED = 8
_PRIOR_FOR_PAIRS = "flow"
_FEWEST_FOR_A_TRANSFORMER = 50_000
"""Below this many sentences the default is the GRU decoder, which was the better on 10,000 and the worse on 87,000."""
_FEWEST_FOR_THE_TRANSFORMER_PRESET = 250_000
"""From this many sentences on, that preset is the default on CPUs. The `cpu` preset was tuned on smaller corpora."""


def _local_gpus() -> tuple[str, int]:
    return "this machine", gpu_count()


@dataclass(frozen=True)
class TrainingRequest:
    """What a user asks to have trained."""

    folder: RunFolder
    corpus: Corpus
    preset: str | None = None
    file: SettingsFile = field(default_factory=lambda: SettingsFile({}, resolved=False))
    assignments: Flat = field(default_factory=dict)
    """The settings that were given one by one. They apply over the file's."""
    cache: Location | None = None
    overwrite: bool = False
    count_gpus: Callable[[], tuple[str, int]] = _local_gpus
    """Says where the run will train, and how many GPUs that place has. It is called only to choose a preset."""
    hardware: Callable[[ComputeSettings], Hardware] = lambda compute: this_machine(compute.device)
    """Says what the run will train on. It is called only to plan the run's time."""
    sentences: int | None = None
    """A size to plan for in place of the corpus's own. Such a plan cannot be trained."""
    has_text: bool = True
    """False if the corpus only stands in for one of that size, so that its sentences say nothing."""
    overwrite_option: str = "--overwrite"
    """How this user can allow a finished model to be replaced."""
    lasting_files: bool = True
    """False if the corpus is in a temporary file, which no later command could be given."""
    seeds: Sequence[int] = ()
    """The seeds to train replicates under. With none, a run that has begun keeps its own."""

    @property
    def overrides(self) -> Flat:
        first_seed = {"seed": self.seeds[0]} if self.seeds else {}
        return migrate.without_removed_settings(layered(self.file.values, self.assignments | first_seed))

    def job(self, listener: Listener) -> Job:
        """The job that trains it."""
        check_seeds(self.seeds)
        if self.seeds and "seed" in self.assignments:
            raise NloError("Give --seed for one training or --seeds for several, and not both.")
        plan = self.folder.keeping_priors(self.plan(listener))
        self.refuse_unused(plan, plan.used_settings())
        stored = self.folder.stored_seeds()
        seeds = self.seeds or (stored if stored[:1] == [plan.settings.seed] else [])
        return self.adapted(job_for(plan, self.folder, self.corpus, self.overwrite, seeds))

    def adapted(self, job: JobKind) -> JobKind:
        """The job, with its messages and its record suited to how it was asked for."""
        job.overwrite_option = self.overwrite_option
        if not self.lasting_files:
            job.corpus_arguments = []
        return job

    def plan(self, listener: Listener, stored: Flat | None = None) -> Plan:
        """The plan, on the settings that the run has `stored`. By default those are its `config.yaml`."""
        self.folder.check_usable()
        cache = self.cache or self.folder.stages
        if cache.is_file():
            raise NloError(f"--cache {cache} is a file. Name a folder.")
        stored = stored or self.folder.stored_settings()
        if stored is None and (notice := migrate.removal_notice(self.assignments)):
            raise NloError(notice)
        if notice := migrate.removal_notice(self.file.values | self.assignments):  # a stopped command must resume
            listener(Notice(notice, warning=True))
        earlier = self._earlier_model(stored)
        settings = self._settings(stored, earlier, listener)
        surveyed = survey(self.corpus, settings.corpus)
        if self.sentences:
            surveyed = replace(surveyed, sentences=self.sentences, digest=f"{self.sentences} like {surveyed.digest}")
        if not self.has_text:
            surveyed = Survey(surveyed.digest, surveyed.sentences, 0, [], synthetic=False)
        sentences = min(surveyed.sentences, settings.corpus.limit or surveyed.sentences)
        is_small = sentences < _FEWEST_FOR_A_TRANSFORMER
        if self._starts_afresh(stored) and not (self.preset or self.overrides.get("preset") or earlier):
            settings = resolve_settings(self._default_preset(settings, sentences, listener), self.overrides)
        settings = with_current_checksums(settings)
        if is_small and self._has_the_gpu_presets_decoder(settings, stored):
            listener(Notice("Using the gru decoder, as the corpus is small. Choose another with --decoder."))
            settings = with_current_checksums(resolve_settings("gpu", {"decoder.name": "gru"} | self.overrides))
        if surveyed.labels and not surveyed.labelled:
            problem = f"{surveyed.unlabelled:,} sentences have no label, so the model takes none."
            listener(Notice(f"{problem} Add --keep-unlabelled to use both kinds.", warning=True))
        if surveyed.paired and "prior" not in self.overrides and not PRIORS[settings.prior].takes_given:
            listener(Notice(f"Using the {_PRIOR_FOR_PAIRS} prior, as {settings.prior} takes no given sentence."))
            settings = change_settings(settings, {"prior": _PRIOR_FOR_PAIRS})
        if self._starts_afresh(stored) and not earlier and "gan.mixture" not in self.overrides:
            # The mixture knows of no given sentence and no code, and would decide most of each vector.
            is_steered = surveyed.paired or settings.of(GanSettings).codes
            settings = change_settings(settings, {"gan.mixture": False} if is_steered else {})
        if earlier:
            earlier.check(settings, surveyed, listener)
        spec = RunSpec(settings, surveyed, self._encoder_identity(settings, earlier))
        if not spec.encoder.can_encode and (settings.decoder.lexical or settings.augmentation.copies):
            listener(
                Notice("With --vectors there is no encoder to call, so the lexical term and augmentation are left out.")
            )
        plan = Plan(spec, cache, self.folder.stored_keys() if self.keeps_stages(listener) else {})
        is_sized = not self._starts_afresh(stored) and (stored or {}).get("minutes") == settings.minutes
        if settings.minutes is None or is_sized or (self.file.resolved and "minutes" not in self.assignments):
            return plan
        return self._sized(plan, listener)

    def _sized(self, plan: Plan, listener: Listener) -> Plan:
        """Size the networks for `minutes`. The run stores what is chosen, so a resumed one is the same anywhere."""
        if plan.settings.init.model:
            if "minutes" in self.overrides:
                raise NloError("--minutes chooses the networks' sizes, which --init keeps. Set decoder.steps instead.")
            return plan
        chosen = self.assignments if self.file.resolved else self.overrides
        sizes_of = SizeEstimator(self.corpus if self.has_text else None)
        plan = minutes.sized(plan, chosen, self.hardware(plan.settings.compute), sizes_of)
        listener(Notice(minutes.describe(plan, sizes_of(plan))))
        return plan

    def _has_the_gpu_presets_decoder(self, settings: Settings, stored: Flat | None) -> bool:
        """Whether that preset chose the decoder, and not the user, the run's stored settings or an earlier model."""
        is_chosen = "decoder.name" in self.overrides or settings.init.model
        return settings.preset == "gpu" and self._starts_afresh(stored) and not is_chosen

    def _starts_afresh(self, stored: Flat | None) -> bool:
        """A run that has begun goes on from its own settings, unless a preset is named to take their place."""
        preset = self.preset or self.overrides.get("preset")
        return stored is None or bool(preset and (self.overwrite or preset != stored.get("preset")))

    def keeps_stages(self, listener: Listener = ignore) -> bool:
        """False if `--overwrite` is to replace stages that an earlier release made from text that it had altered."""
        if not (guessed := self.folder.guessed_values()):
            return True
        if not self.overwrite:
            listener(
                Notice(
                    f"An earlier release replaced {guessed:,} words and numbers in this run's training text, on a "
                    "guess that they were personal. The run keeps that text. --overwrite retrains on your own.",
                    warning=True,
                )
            )
        return not self.overwrite

    def _earlier_model(self, stored: Flat | None) -> EarlierModel | None:
        """The model of `--init`. A run that has copied it in no longer needs it, and it may have gone."""
        if not (address := self.overrides.get("init.model")):
            return None
        place, copied = Location.parse(str(address)), (stored or {}).get("init.model")
        if place.is_within(self.folder.root):
            raise NloError("--init and --out name the same run. Train into a new folder.")
        starts_again = self.overwrite and self.preset
        if copied and not starts_again and not place.exists() and Location.parse(copied).is_within(place):
            return None
        return EarlierModel.open(str(address))

    def _encoder_identity(self, settings: Settings, earlier: EarlierModel | None) -> Identity | None:
        if not settings.init.model or settings.encoder.name == EXTERNAL:
            return identify_pretrained(settings.encoder.name, self.corpus.vectors)
        return earlier.encoder_identity if earlier else self.folder.record().pretrained

    def _settings(self, stored: Flat | None, earlier: EarlierModel | None, listener: Listener) -> Settings:
        overrides, afresh = self.overrides, self._starts_afresh(stored)
        preset = self.preset or overrides.get("preset")
        if earlier and (afresh or (stored or {}).get("init.model") != str(earlier.model.root)):
            return earlier.settings(preset, overrides)
        if stored and overrides.get("init.model"):  # it is the model that the run began from, by whatever name
            overrides["init.model"] = stored["init.model"]
        if stored is None or afresh:
            return resolve_settings(preset or "cpu", overrides)
        # Where the work runs is for each command to say.
        own = settings_from({key: value for key, value in stored.items() if not key.startswith("compute.")})
        settings = change_settings(own, overrides)
        if own.init.model and settings.init.model:
            refuse_changes(own, settings)
        decoder = {"decoder.name": own.decoder.name} if own.preset == "gpu" else {}  # which depends on the corpus
        usual = resolve_settings(settings.preset, decoder | known_settings(overrides)).flat("checksums")
        kept = [f"{key}={value}" for key, value in settings.flat("checksums").items() if usual.get(key, value) != value]
        if kept and not settings.init.model and not settings.minutes:  # which has chosen many of them
            more = f" and {len(kept) - _MOST_LISTED} more" * (len(kept) > _MOST_LISTED)
            listener(
                Notice(
                    f"This run keeps its own settings: {', '.join(kept[:_MOST_LISTED])}{more}. To start from the "
                    f"preset instead, give --preset {settings.preset} --overwrite."
                )
            )
        return settings

    def _default_preset(self, settings: Settings, sentences: int, listener: Listener) -> str:
        """The preset for the hardware, or the one that `minutes` can size if the corpus is large enough for it."""
        if (device := settings.compute.device) == "auto":
            where, gpus = self.count_gpus()
            preset, reason = ("gpu", f"{where} has a GPU") if gpus else ("cpu", f"{where} has no GPU")
        else:
            preset, reason = "gpu" if device == "cuda" else "cpu", f"compute.device is {device}"
        may_choose_decoder = preset == "cpu" and "decoder.name" not in self.overrides
        if settings.minutes and sentences >= _FEWEST_FOR_A_TRANSFORMER:
            preset, reason = "transformer", "--minutes is given and the corpus is large"
        elif may_choose_decoder and sentences >= _FEWEST_FOR_THE_TRANSFORMER_PRESET:
            preset, reason = "transformer", f"{reason} and the corpus is large"
        listener(Notice(f"Using the {preset} preset, as {reason}. Choose another with --preset."))
        return preset

    def refuse_unused(self, plan: Plan, used: Set[str]) -> None:
        """Refuse a setting that the user chose, and that is not among those which are `used`.

        A settings file may also hold whole sections for components that this run lacks, so that runs can share it.
        """
        sections = {key.partition(".")[0] for key in used}
        in_file = [] if self.file.resolved else [key for key in self.file.values if key.partition(".")[0] in sections]
        chosen = [*in_file, *migrate.without_removed_settings(self.assignments)]
        chosen = [key for key in chosen if key != "minutes"]  # it works through the settings that it sets
        if plan.settings.init.model:  # what it keeps is known to be as that model has it
            chosen = [key for key in chosen if not key.startswith(InitSettings.kept)]
        refuse_unused(chosen, plan, used, self.folder, self._capped_shares(plan))

    def _capped_shares(self, plan: Plan) -> dict[str, str]:
        """The shares of held-out text that a file or a cap overrules on this corpus, each with the reason."""
        own, reasons = plan.settings.corpus, dict[str, str]()
        brought = {split: source for source, split in self.corpus.with_splits() if split}
        splitter = Splitter.of(own, min(plan.survey.sentences, own.limit or plan.survey.sentences), brought)
        for split in ("valid", "reference"):
            if split in brought:
                reason = f"--{split} brings that split"
                reasons |= {f"corpus.{split}_share": reason, f"corpus.max_{split}": reason}
            elif getattr(splitter, f"{split}_share") < getattr(own, f"{split}_share"):
                reasons[f"corpus.{split}_share"] = f"corpus.max_{split} holds that split to fewer sentences"
        return reasons
