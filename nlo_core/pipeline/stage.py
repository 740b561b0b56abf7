"""A stage's output folder, named by a hash of all that decides its content."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from nlo_core.events import Point
from nlo_core.storage.location import Location
from nlo_core.training.component import Component, Key, Summary

STAGE_VERSION = 1
"""Of `stage.json`. Each stage's own version is among what its key hashes."""
_MANIFEST = "stage.json"


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Stage:
    name: str
    key: str
    checkpoint_key: str
    """The key without the late settings, such as the length of training. Checkpoints are shared under it."""
    cache: Location
    inputs: tuple["Stage", ...]
    title: str
    """What building it is called, in the progress that is shown."""
    component: Component | None
    """What it fits or downloads, unless it is a stage that every run has."""

    @classmethod
    def of(
        cls,
        cache: Location,
        name: str,
        title: str,
        inputs: Sequence["Stage"],
        key: Key,
        component: Component | None = None,
        version: int = 1,
    ) -> Self:
        """Raise `version` when the same inputs and settings come to give another output."""
        checkpoint_key = _digest([name, version, [stage.key for stage in inputs], key.fixed])
        return cls(name, _digest([checkpoint_key, key.late]), checkpoint_key, cache, tuple(inputs), title, component)

    def ancestors(self) -> dict[str, "Stage"]:
        """All that it depends on, by name."""
        return {name: each for own in self.inputs for name, each in (own.ancestors() | {own.name: own}).items()}

    @property
    def folder(self) -> Location:
        return self.cache / f"{self.name}-{self.key}"

    @property
    def part(self) -> Location:
        """What this stage gives to the model, if anything."""
        return self.folder / "part"

    @property
    def curve_file(self) -> Location:
        return self.folder / "curve.json"

    @property
    def lock(self) -> Location:
        return self.cache / "locks" / f"{self.name}-{self.checkpoint_key}.json"

    def checkpoints(self) -> Location:
        return self.cache / "checkpoints" / f"{self.name}-{_digest([self.checkpoint_key, self._input_fingerprints()])}"

    def summary(self) -> Summary:
        summary: Summary = (self.folder / _MANIFEST).read_json()["summary"]
        return summary

    def curve(self) -> list[Point]:
        """Empty for a stage that takes no training steps."""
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
        """Written last, so a stage that was stopped is never taken for finished."""
        inputs = self._input_fingerprints()
        (self.folder / _MANIFEST).write_json(
            {
                "version": STAGE_VERSION,
                "fingerprint": _digest([self.key, inputs, self.part.checksums()]),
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


def _is_scratch(name: str) -> bool:
    """What a killed writer left behind."""
    return name.endswith(".partial")
