"""A run's folder: its settings, model, report and stages. `docs/formats.md` describes it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from nlo_core.corpus.survey import Survey
from nlo_core.errors import FULL_DISK, NloError
from nlo_core.evaluation.report import REPORT_FILES
from nlo_core.evaluation.trained_run import default_beam_of
from nlo_core.pipeline.graph import stage_graph, stored_keys
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.progress import LOCK_FILE
from nlo_core.pipeline.schedule import Layout
from nlo_core.pipeline.settings import (
    change_settings,
    known_settings,
    read_settings,
    settings_from,
    with_current_checksums,
)
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import StoredStage
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage import migrate
from nlo_core.storage.lease import LeaseHeldError, lease
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import MANIFEST, ModelFolder, write_model
from nlo_core.storage.outputs import check_output_folder

_FORMAT = "nlo-run"
_REPLICATES = "seeds"


class Tracking(BaseModel):
    """The MLflow run that holds these results."""

    uri: str
    run_id: str
    identity: str
    """A hash of the settings and inputs. When it changes, results go to a new MLflow run."""


class RunRecord(BaseModel):
    """`run.json`: the folder of each of the run's stages, and what those were made from."""

    format: str = _FORMAT
    version: int = FORMAT_VERSION
    survey: Survey | None = None
    pretrained: dict[str, str] | None = None
    cache: str | None = None
    """`None` for the run's own `stages` folder, or for a replicate its parent's, so that the run can be moved."""
    corpus_arguments: list[str] = []
    """How the latest command named the corpus, for the command that the report suggests."""
    seeds: list[int] = []
    """The seeds of its replicates, if it has several."""
    tracking: Tracking | None = None
    cluster: str | None = None
    """A hash of the devices and the `compute` settings that `layouts` were chosen for."""
    layouts: dict[str, Layout] = {}
    """The workers of each network, by its stage's key, so that a resumed run keeps those that were announced."""
    stages: dict[str, StoredStage] = {}
    settings: Flat = {}
    """The settings that the stages were made with. They are `config.yaml`'s, unless somebody has edited that file."""


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @property
    def model(self) -> Location:
        return self.root / "model"

    @property
    def report(self) -> Location:
        return self.root / "report"

    @property
    def stages(self) -> Location:
        """Where its stages are, unless `--cache` names another folder. A replicate shares its parent's."""
        parent = self.root.parent.parent
        is_replicate = self.root.parent.name == _REPLICATES and RunFolder(parent).is_run()
        return (parent if is_replicate else self.root) / "stages"

    def replicate(self, seed: int) -> "RunFolder":
        return RunFolder(self.root / _REPLICATES / str(seed))

    def stored_seeds(self) -> list[int]:
        return self.record().seeds if self.is_run() else []

    @property
    def sweep(self) -> Location:
        return self.root / "sweep"

    @property
    def best(self) -> Location:
        """The file of a sweep's best settings."""
        return self.root / "best.yaml"

    @property
    def config(self) -> Location:
        return self.root / "config.yaml"

    @property
    def record_file(self) -> Location:
        return self.root / "run.json"

    def own_files(self) -> list[Location]:
        """The files and folders that nlo keeps for this run. A user's own files may lie beside them."""
        reports = (self.report / name for name in REPORT_FILES)
        folders = self.model, self.stages, self._cache(self.record()), self.sweep, self.root / "reports"
        replicates = (self.replicate(seed).root for seed in self.record().seeds)
        return [self.record_file, self.config, self.best, *reports, *folders, *replicates]

    def is_run(self) -> bool:
        """Whether nlo made this folder. Other programs write a `run.json` too."""
        try:
            return bool(self.record_file.read_json()["format"] == _FORMAT)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, KeyError, TypeError):
            return False

    def record(self) -> RunRecord:
        if not self.record_file.is_file():
            raise NloError(f"{self.root} is not a run folder: it has no run.json. Give a folder made by `nlo train`.")
        try:
            if self.is_run():
                return RunRecord.model_validate(migrate.run_record(self.record_file.read_json(), self.record_file))
        except (ValueError, KeyError, TypeError) as error:
            raise self._not_ours() from error
        raise self._not_ours()

    def _not_ours(self) -> NloError:
        advice = f" With --cache {self.stages}, its finished stages are reused." * self.stages.is_folder()
        return NloError(f"{self.record_file} is another program's, or is damaged. Train into a new folder.{advice}")

    def tracking(self) -> Tracking | None:
        """The run's MLflow run. `None` if it has not been logged, and for a bare model folder."""
        return self.record().tracking if self.is_run() else None

    def stored_settings(self) -> Flat | None:
        """The values of `config.yaml`, or `None` for a run that has not begun."""
        return read_settings(self.config).values if self.is_run() and self.config.is_file() else None

    def stored_keys(self, *, outdated_too: bool = False) -> dict[str, str]:
        """What a plan needs in order to find the stages that `run.json` names. See `graph.stored_keys`."""
        if not self.is_run() or (record := self.record()).survey is None or not record.stages:
            return {}
        return stored_keys(self._spec(record), self._cache(record), record.stages, outdated_too=outdated_too)

    def guessed_values(self) -> int:
        """See `migrate.guessed_values`. It is 0 for a run that has no finished `corpus` stage."""
        corpus = self.stage_folder("corpus")
        return migrate.guessed_values((corpus / "stage.json").read_json()["summary"]) if corpus else 0

    def stage_folder(self, name: str) -> Location | None:
        """The folder of the stage that `run.json` has under this name, if it was finished and is still there."""
        if not self.is_run() or (stage := (record := self.record()).stages.get(name)) is None:
            return None
        folder = self._cache(record) / stage.folder
        return folder if (folder / "stage.json").is_file() else None

    def update(self, **fields: object) -> None:
        self._write(self.record().model_copy(update=fields))

    def check_usable(self) -> None:
        """Refuse a place that holds anything but a run, so that nobody's files are replaced."""
        if has_record := self.record_file.is_file():
            self.record()
        check_output_folder(self.root, "a run", has_record, self._lock)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other commands out of it."""
        self.check_usable()
        with ExitStack() as stack:
            try:
                stack.enter_context(lease(self._lock, self.root))
            except LeaseHeldError as error:
                raise NloError(
                    f"{self.root} is in use by {error.holder}. Wait for it to end, or choose another --out."
                ) from error
            except OSError as error:
                if error.errno in FULL_DISK:
                    raise
                raise NloError(f"Cannot write to {self.root}: {error.strerror or error}.") from error
            if not self.record_file.exists():
                self._write(RunRecord())
            yield

    def held_parts(self) -> dict[str, str]:
        """The stage key of each part of the finished model, if there is one."""
        try:
            return {name: entry.key for name, entry in ModelFolder.open(self.model).manifest.parts.items()}
        except NloError:
            return {}

    def replaced_parts(self, plan: Plan) -> list[str]:
        """The parts of the finished model that this plan would train anew, or leave out."""
        kept = {name: stage.key for name, stage in plan.parts().items() if stage.intact()}
        return [name for name, key in self.held_parts().items() if kept.get(name) != key]

    def keeping_priors(self, plan: Plan) -> Plan:
        """The plan, with the finished model's other priors for as long as they fit its settings."""
        others = [name for name, kind in PRIORS.items() if kind.section not in plan.stages]
        held, every = self.held_parts(), change_settings(plan.settings, {"other_priors": others})
        stages = stage_graph(replace(plan.spec, settings=every), plan.cache, plan.stored_keys)
        kept = [name for name in others if held.get(f"prior/{name}") == stages[PRIORS[name].section].key]
        return plan.with_changes({"other_priors": [*plan.settings.other_priors, *kept]}) if kept else plan

    def check_overwrite(self, plan: Plan, option: str) -> None:
        """Refuse a plan that would replace part of the finished model. `option` is how the user can allow that."""
        if not (parts := self.replaced_parts(plan)):
            return
        if all(name.startswith("system/") and name not in plan.parts() for name in parts):
            systems = ", ".join(name.removeprefix("system/") for name in parts)
            raise NloError(
                f"{self.root} holds baselines that this would remove: {systems}. Keep them by naming them in "
                f"--systems, or add {option}."
            )
        raise NloError(
            f"{self.root} holds a finished model, and this would replace its {', '.join(parts)}.{self._changes(plan)} "
            f"Add {option} to retrain, or choose another --out (with --cache to share stages)."
        )

    def _changes(self, plan: Plan) -> str:
        """A sentence on why the plan's stages are not the run's, where the settings do not explain it."""
        record = self.record()
        if (before := record.survey) and before.digest != plan.survey.digest:
            then, now = (
                f"{each.sentences:,} sentences and {len(each.labels):,} labels" for each in (before, plan.survey)
            )
            return (
                f" The corpus is not read as it was: it gave {then}, and now gives other text, with {now}. Its files, "
                "the options or nlo's reader have changed; `nlo inspect` shows how it is read."
            )
        before_sums = dict(record.settings.get("checksums", ()))
        for entry, checksum in plan.settings.checksums:
            if before_sums.get(entry, checksum) != checksum:
                return f" The files in {entry.partition('=')[2]} have changed since it was trained."
        versions = {stage.name: stage.kind.version for stage in plan.training_stages()}
        outdated = [name for name, stage in record.stages.items() if versions.get(name, stage.version) != stage.version]
        return f" This release makes the {', '.join(outdated)} differently." * bool(outdated)

    def begin(self, plan: Plan) -> None:
        """Record the plan. While an earlier model stands, the settings and the record go on describing that model."""
        if not (self.model / MANIFEST).exists():
            self.describe(plan)

    def describe(self, plan: Plan) -> None:
        """Write `run.json` and `config.yaml` for this plan."""
        record = self.record()
        # A stage that is already on record keeps its entry, which has the version that made it.
        recorded = {stage.folder: stage for stage in record.stages.values()}
        fields = {
            "survey": plan.survey,
            "pretrained": plan.spec.pretrained,
            "cache": None if str(plan.cache) == str(self.stages) else str(plan.cache),
            "stages": {name: recorded.get(stage.folder, stage) for name, stage in plan.stored_stages().items()},
            "settings": plan.settings.flat("compute"),
        }
        self._write(record.model_copy(update=fields))
        self.config.write_bytes(plan.settings.to_yaml().encode())

    def publish_model(self, plan: Plan) -> None:
        parts = {name: (stage.key, stage.part) for name, stage in plan.parts().items()}
        radius, beam = plan.trained_run().sampling_radius, default_beam_of(plan.settings)
        if write_model(self.model, parts, plan.settings.prior, radius, beam):
            for name in REPORT_FILES:  # they were another model's
                (self.report / name).delete()
        self.describe(plan)

    def publish_report(self, plan: Plan, folder: Location, replicates: dict[str, Any] | None = None) -> dict[str, Any]:
        from nlo_core.evaluation.report.advice import RunPaths
        from nlo_core.evaluation.report.run import StageResult, write_report  # which imports Matplotlib

        stages = plan.stages.values()
        results = {stage.name: StageResult(stage.summary(), stage.curve(), stage.kind.component) for stage in stages}
        paths = RunPaths(self.root, self.config, plan.cache, self.record().corpus_arguments)
        return write_report(plan.trained_run(), results, folder, paths, replicates)

    def plan(self, overrides: Flat) -> Plan:
        """The plan that this run was trained by, with some settings changed."""
        record, stored = self.record(), self.stored_settings()
        if record.survey is None or stored is None:
            raise NloError(f"{self.root} has not begun training. Repeat its `nlo train` command.")
        settings = with_current_checksums(change_settings(settings_from(stored), overrides), "evaluation.")
        spec = RunSpec(settings, record.survey, record.pretrained)
        return Plan(spec, self._cache(record), self.stored_keys(outdated_too=True))

    def plan_with_text(self) -> Plan | None:
        """The plan that the run's stages were made by, whatever has been done to `config.yaml` since.

        `None` for a bare model folder, and for a run that has lost its sentences or vectors.
        """
        if not self.is_run() or (record := self.record()).survey is None:
            return None
        plan = Plan(self._spec(record), self._cache(record), self.stored_keys(outdated_too=True))
        return plan if plan.corpus.intact() and plan.vectors.intact() else None

    @property
    def _lock(self) -> Location:
        return self.root / LOCK_FILE

    def _spec(self, record: RunRecord) -> RunSpec:
        assert record.survey is not None
        return RunSpec(settings_from(known_settings(record.settings)), record.survey, record.pretrained)

    def _cache(self, record: RunRecord) -> Location:
        return Location.parse(record.cache) if record.cache else self.stages

    def _write(self, record: RunRecord) -> None:
        self.record_file.write_json(record.model_dump(mode="json"))
