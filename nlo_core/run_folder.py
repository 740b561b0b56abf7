"""A run's folder: its settings, model, report and stages. `docs/formats.md` describes it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from nlo_core import presets
from nlo_core.config import Settings
from nlo_core.corpus.survey import Survey
from nlo_core.errors import FULL_DISK, NloError
from nlo_core.lease import LeaseHeldError, lease
from nlo_core.model_folder import ModelFolder, write_model
from nlo_core.stages.plan import Plan
from nlo_core.storage import Location

RUN_VERSION = 1


class Tracking(BaseModel):
    """The MLflow run that holds these results."""

    uri: str
    run_id: str
    identity: str
    """Of the settings and inputs. Another identity gets another MLflow run."""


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
        """The one that this run began with, so that its command resumes it in any later release."""
        written = presets.read_file(self.config) if self.config.is_file() else {}
        return presets.revision_of(written)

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

    def replaced_parts(self, plan: Plan) -> list[str]:
        """The parts of the finished model that this plan would train anew, or leave out."""
        try:
            held = ModelFolder.open(self.model).manifest.parts
        except NloError:
            return []
        kept = {name: stage.key for name, stage in plan.parts().items() if stage.intact()}
        return [name for name, entry in held.items() if kept.get(name) != entry.key]

    def keeping_priors(self, plan: Plan) -> Plan:
        """The plan, with the finished model's other priors for as long as they fit its settings."""
        try:
            held = ModelFolder.open(self.model).manifest.parts
        except NloError:
            return plan
        kept = [
            name
            for name, stage in plan.every_prior.items()
            if name not in plan.priors and (entry := held.get(f"prior/{name}")) and entry.key == stage.key
        ]
        return plan.with_changes({"other_priors": [*plan.settings.other_priors, *kept]}) if kept else plan

    def check_overwrite(self, plan: Plan, overwrite: bool) -> None:
        if not overwrite and (parts := self.replaced_parts(plan)):
            systems = [name.removeprefix("system/") for name in parts if name not in plan.parts()]
            if len(systems) == len(parts) and all(name.startswith("system/") for name in parts):
                raise NloError(
                    f"{self.root} holds baselines that this would remove: {', '.join(systems)}. Keep them by naming "
                    "them in --systems, or add --overwrite."
                )
            raise NloError(
                f"{self.root} holds a finished model, and this would replace its {', '.join(parts)}. Add "
                "--overwrite, or choose another --out (with --cache to share stages)."
            )

    def begin(self, plan: Plan) -> None:
        """While an earlier model stands, the settings and the record go on describing that model."""
        if not self.model.exists():
            self.describe(plan)

    def describe(self, plan: Plan) -> None:
        cache = plan.corpus.cache
        self.config.write_bytes(presets.to_yaml(plan.settings).encode())
        own = str(cache) == str(self.stages)
        self.update(survey=plan.survey, pretrained=plan.pretrained, cache=None if own else str(cache))

    def publish_model(self, plan: Plan) -> None:
        parts = {name: (stage.key, stage.part) for name, stage in plan.parts().items()}
        if write_model(self.model, parts, plan.settings.prior, plan.settings.sampling_radius):
            self.report.delete()  # it was another model's
        self.describe(plan)

    def plan(self, overrides: presets.Flat) -> Plan:
        """The plan that this run was trained by, with some settings changed."""
        record = self.record()
        if record.survey is None:
            raise NloError(f"{self.root} has not begun training. Repeat its `nlo train` command.")
        written = presets.read_file(self.config)
        settings = presets.resolve(written.get("preset", Settings().preset), written | overrides)
        cache = Location.parse(record.cache) if record.cache else self.stages
        return Plan.of(settings, record.survey, record.pretrained, cache)

    def _write(self, record: RunRecord) -> None:
        (self.root / "run.json").write_json(record.model_dump(mode="json"))
