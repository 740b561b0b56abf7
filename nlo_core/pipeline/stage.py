"""What a stage has to define, and the folder of its output, which is named by a hash of all that decides its content.

This module imports no torch, because the Ray tasks of the stages that only handle text would wait for it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.events import Point, Summary
from nlo_core.pipeline.schedule import Demand
from nlo_core.settings.key import Key, digest
from nlo_core.settings.run import FORMAT_VERSION, Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import set_kind

if TYPE_CHECKING:
    from nlo_core.pipeline.runner import Runner, TrainingNeeds
    from nlo_core.pipeline.spec import RunSpec
    from nlo_core.training.component import Component

_MANIFEST = "stage.json"


class StageKind:
    """One kind of stage. `graph.py` lists those that a run has."""

    name: str
    """What the terminal, `--dry-run`, Ray's dashboard and the stage's folder call it."""
    title: str
    """What it does, in a few words."""
    version = 1
    """Raise it when the same inputs and settings come to give another output."""
    part: str | None = None
    """The name in the model of the part that it makes, if it makes one."""
    component: "Component | None" = None
    """The encoder, decoder, prior or baseline that it fits, if it fits one."""
    uses_pool = False
    """Whether it spreads its work over as many processes as are free. If not, the driver or training workers do it."""
    fetches = False
    """Whether it only copies a pretrained model in. Those stages run first, so that a wrong name costs no work."""

    def inputs(self, spec: "RunSpec") -> Sequence[str]:
        """The names of the stages that it reads. It may also read whatever those depend on."""
        return ()

    def key(self, spec: "RunSpec") -> Key:
        """Every setting that it uses."""
        return Key({})

    def build(self, stage: "Stage", runner: "Runner", corpus: Corpus | None) -> Summary:
        """Write the output into `stage.folder`. `corpus` is the user's files, if the command was given them."""
        raise NotImplementedError

    def makes_part(self, stage: "Stage") -> bool:
        """Whether this run's stage gives its `part` to the model."""
        return self.part is not None

    def training_needs(self, settings: Settings) -> "TrainingNeeds | None":
        """What its training workers need, or `None` if it has none."""
        return None

    def notice(self, stage: "Stage") -> str | None:
        """What to tell the user about the finished stage."""
        return stage.summary().get("notice")


class StoredStage(BaseModel):
    """A stage as `run.json` and a sweep's journal name it."""

    folder: str
    checkpoint_key: str
    version: int

    @property
    def key(self) -> str:
        return self.folder.rpartition("-")[2]


@dataclass(frozen=True, eq=False)
class Stage:
    """One run's stage of some kind."""

    kind: StageKind
    spec: "RunSpec"
    cache: Location
    """The folder that holds the stages' folders."""
    inputs: tuple["Stage", ...]
    key: str
    checkpoint_key: str
    """The key without the late settings, such as the length of training. Checkpoints are shared under it."""

    @classmethod
    def of(
        cls,
        kind: StageKind,
        spec: "RunSpec",
        cache: Location,
        inputs: Sequence["Stage"],
        stored_keys: Mapping[str, str],
    ) -> Self:
        """`stored_keys` maps a key, as it is computed here, to the one under which a run has stored that stage."""
        fixed, late = kind.key(spec)
        if kind.component:
            fixed = {**fixed, **spec.settings.source_identity(kind.component.address)}
        checkpoint_key = digest([kind.name, kind.version, [stage.key for stage in inputs], fixed])
        checkpoint_key = stored_keys.get(checkpoint_key, checkpoint_key)
        key = digest([checkpoint_key, late])
        return cls(kind, spec, cache, tuple(inputs), stored_keys.get(key, key), checkpoint_key)

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def settings(self) -> Settings:
        return self.spec.settings

    @cached_property
    def ancestors(self) -> dict[str, "Stage"]:
        """All the stages that it depends on, by name."""
        return {name: each for own in self.inputs for name, each in (own.ancestors | {own.name: own}).items()}

    @cached_property
    def demand(self) -> Demand:
        return Demand(self.key, self.kind.uses_pool, self.kind.training_needs(self.settings) is not None)

    def stored(self) -> StoredStage:
        return StoredStage(folder=self.folder.name, checkpoint_key=self.checkpoint_key, version=self.kind.version)

    @property
    def folder(self) -> Location:
        return self.cache / f"{self.name}-{self.key}"

    @property
    def part(self) -> Location:
        """What this stage gives to the model, if anything."""
        return self.folder / "part"

    @property
    def part_name(self) -> str | None:
        """The name of that part in the model, or `None` if this stage gives none."""
        return self.kind.part if self.kind.makes_part(self) else None

    @property
    def curve_file(self) -> Location:
        return self.folder / "curve.json"

    @property
    def lock(self) -> Location:
        return self.cache / "locks" / f"{self.name}-{self.checkpoint_key}.json"

    def checkpoints(self) -> Location:
        return self.cache / "checkpoints" / f"{self.name}-{digest([self.checkpoint_key, self._input_fingerprints()])}"

    def summary(self) -> Summary:
        summary: Summary = (self.folder / _MANIFEST).read_json()["summary"]
        return summary

    def curve(self) -> list[Point]:
        """The stage's training curve, which is empty if it takes no training steps."""
        return list(self.curve_file.read_json()) if self.curve_file.is_file() else []

    def intact(self) -> bool:
        """Whether it was published, and still has all its files."""
        manifest = self._manifest()
        return manifest is not None and manifest["files"].items() <= self.folder.sizes().items()

    def finished(self) -> bool:
        """Whether it is intact, and was made from its inputs as they are now.

        An input that was deleted and trained again on other hardware has the same key but other weights.
        """
        manifest = self._manifest()
        return manifest is not None and manifest["inputs"] == self._input_fingerprints() and self.intact()

    def publish(self, summary: Summary) -> None:
        """Write the manifest. It comes last, so a stage that was stopped is never taken for finished."""
        if self.kind.component and self.kind.component.address:  # it may have stored one of nlo's networks
            set_kind(self.part, self.kind.component.address)
        inputs = self._input_fingerprints()
        (self.folder / _MANIFEST).write_json(
            {
                "version": FORMAT_VERSION,
                "fingerprint": digest([self.key, inputs, self.part.checksums()]),
                "inputs": inputs,
                "files": {
                    name: size
                    for name, size in self.folder.sizes().items()
                    if not _is_scratch(name) and name != _MANIFEST
                },
                "summary": summary,
            }
        )

    def resume_or_clear(self) -> None:
        """Keep the shards that a stopped attempt finished, unless they were made from other inputs."""
        started = self.folder / "started.json"
        inputs = json.dumps(self._input_fingerprints()).encode()
        if (self.folder / _MANIFEST).exists() or not started.is_file() or started.read_bytes() != inputs:
            self.folder.delete()
            started.write_bytes(inputs)
        for name in self.folder.sizes():
            if _is_scratch(name):
                (self.folder / name).delete()

    def _manifest(self) -> dict[str, Any] | None:
        try:
            manifest: dict[str, Any] = (self.folder / _MANIFEST).read_json()
        except (FileNotFoundError, ValueError):
            return None
        return manifest

    def _input_fingerprints(self) -> list[str | None]:
        return [manifest["fingerprint"] if (manifest := stage._manifest()) else None for stage in self.inputs]


def require_files(stage: Stage, corpus: Corpus | None) -> Corpus:
    """The user's files, for a stage that cannot be built without them."""
    if corpus is None:
        raise NloError(f"{stage.folder} is gone. Repeat the `nlo train` command to rebuild it.")
    return corpus


def _is_scratch(name: str) -> bool:
    """Whether a file is one that a killed writer left half written."""
    return name.endswith(".partial")
