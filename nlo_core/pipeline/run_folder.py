"""A run's folder: its settings, model, report and stages. `docs/formats.md` describes it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from nlo_core.corpus.survey import Survey
from nlo_core.errors import FULL_DISK, NloError
from nlo_core.pipeline.graph import stage_graph
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.settings import change_settings, read_settings, resolve_settings, revision_of
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import Settings
from nlo_core.storage.lease import LeaseHeldError, lease
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder, write_model

RUN_VERSION = 1


class Tracking(BaseModel):
    """The MLflow run that holds these results."""

    uri: str
    run_id: str
    identity: str
    """A hash of the settings and inputs. When it changes, results go to a new MLflow run."""


class RunRecord(BaseModel):
    """`run.json`. With `config.yaml`, it is enough to find the run's stages."""

    format: str = "nlo-run"
    version: int = RUN_VERSION
    survey: Survey | None = None
    pretrained: dict[str, str] | None = None
    cache: str | None = None
    """`None` for the run's own `stages` folder, so that the run can be moved."""
    tracking: Tracking | None = None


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
        return self.root / "stages"

    @property
    def sweep(self) -> Location:
        return self.root / "sweep"

    @property
    def best(self) -> Location:
        """A sweep's best settings."""
        return self.root / "best.yaml"

    @property
    def config(self) -> Location:
        return self.root / "config.yaml"

    def record(self) -> RunRecord:
        file = self.root / "run.json"
        if not file.is_file():
            raise NloError(f"{self.root} is not a run folder: it has no run.json. Give a folder made by `nlo train`.")
        try:
            header: Any = file.read_json()
            if header["version"] > RUN_VERSION:
                raise NloError(f"{self.root} was written by a later release of nlo. Upgrade nlo to read it.")
            return RunRecord.model_validate(header)
        except (ValueError, KeyError, TypeError) as error:
            raise NloError(f'{file} is damaged. Replace it with an empty run record: {{"version": 1}}') from error

    def tracking(self) -> Tracking | None:
        """`None` also for a bare model folder."""
        return self.record().tracking if (self.root / "run.json").is_file() else None

    def preset_revision(self) -> int:
        """The revision of the presets that this run began with, so that its command resumes it in any later release."""
        written = read_settings(self.config) if self.config.is_file() else {}
        return revision_of(written)

    def update(self, **fields: object) -> None:
        self._write(self.record().model_copy(update=fields))

    def check_usable(self) -> None:
        """Refuse a place that holds anything but a run, so that nobody's files are replaced."""
        if self.root.is_file():
            raise NloError(f"--out {self.root} is a file. Name a new folder.")
        visible = [child for child in self.root.children() if not child.name.startswith(".")]
        if visible and not (self.root / "run.json").is_file():
            raise NloError(f"--out {self.root} holds other files, and is not a run. Name a new or empty folder.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder if need be, and keep other commands out of it."""
        with ExitStack() as stack:
            try:
                stack.enter_context(lease(self.root / ".lock"))
            except LeaseHeldError as error:
                raise NloError(
                    f"{self.root} is in use by {error.holder}. Wait for it to end, or choose another --out."
                ) from error
            except OSError as error:
                if error.errno in FULL_DISK:
                    raise
                raise NloError(f"Cannot write to {self.root}: {error.strerror or error}.") from error
            if not (self.root / "run.json").exists():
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
        held, every = self.held_parts(), change_settings(plan.settings, {"other_priors": list(PRIORS)})
        stages = stage_graph(every, plan.survey, plan.pretrained, plan.cache)
        kept = [
            name
            for name in PRIORS
            if name not in plan.priors and held.get(f"prior/{name}") == stages[PRIORS[name].section].key
        ]
        return plan.with_changes({"other_priors": [*plan.settings.other_priors, *kept]}) if kept else plan

    def check_overwrite(self, plan: Plan, overwrite: bool, option: str = "--overwrite") -> None:
        if not overwrite and (parts := self.replaced_parts(plan)):
            systems = [name.removeprefix("system/") for name in parts if name not in plan.parts()]
            if len(systems) == len(parts) and all(name.startswith("system/") for name in parts):
                raise NloError(
                    f"{self.root} holds baselines that this would remove: {', '.join(systems)}. Keep them by naming "
                    "them in --systems, or add --overwrite."
                )
            raise NloError(
                f"{self.root} holds a finished model, and this would replace its {', '.join(parts)}. Add "
                f"{option}, or choose another --out (with --cache to share stages)."
            )

    def begin(self, plan: Plan) -> None:
        """While an earlier model stands, the settings and the record go on describing that model."""
        if not self.model.exists():
            self.describe(plan)

    def describe(self, plan: Plan) -> None:
        self.config.write_bytes(plan.settings.to_yaml().encode())
        own = str(plan.cache) == str(self.stages)
        self.update(survey=plan.survey, pretrained=plan.pretrained, cache=None if own else str(plan.cache))

    def publish_model(self, plan: Plan) -> None:
        parts = {name: (stage.key, stage.part) for name, stage in plan.parts().items()}
        if write_model(self.model, parts, plan.settings.prior, plan.trained_run().sampling_radius):
            self.report.delete()  # it was another model's
        self.describe(plan)

    def publish_report(self, plan: Plan) -> dict[str, Any]:
        from nlo_core.evaluation.report.run import StageResult, write_report  # which imports Matplotlib

        stages = [*plan.training_stages(), plan.evaluation]
        results = {stage.name: StageResult(stage.summary(), stage.curve(), stage.component) for stage in stages}
        return write_report(plan.trained_run(), results, self.report, self.root.name)

    def plan(self, overrides: Flat) -> Plan:
        """The plan that this run was trained by, with some settings changed."""
        record = self.record()
        if record.survey is None:
            raise NloError(f"{self.root} has not begun training. Repeat its `nlo train` command.")
        written = read_settings(self.config)
        settings = resolve_settings(written.get("preset", Settings().preset), written | overrides)
        cache = Location.parse(record.cache) if record.cache else self.stages
        return Plan(settings, record.survey, record.pretrained, cache)

    def plan_with_text(self) -> Plan | None:
        """`None` for a bare model folder, and for a run that has lost its sentences or their vectors."""
        plan = self.plan({}) if (self.root / "run.json").is_file() else None
        return plan if plan and plan.corpus.intact() and plan.vectors.intact() else None

    def _write(self, record: RunRecord) -> None:
        (self.root / "run.json").write_json(record.model_dump(mode="json"))
