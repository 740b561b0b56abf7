"""A stage's output folder, named by a hash of all that decides its content."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Self

from nlo_core.storage import Location

STAGE_VERSION = 1
"""Of `stage.json`. Each stage's own version is among what its key hashes."""
_MANIFEST = "stage.json"

Summary = dict[str, Any]


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Stage:
    name: str
    key: str
    lineage: str
    """The key without the length of training. Stages of one lineage share checkpoints."""
    cache: Location
    inputs: tuple["Stage", ...]

    @classmethod
    def of(
        cls,
        cache: Location,
        name: str,
        version: int,
        inputs: tuple["Stage", ...],
        settings: dict[str, Any],
        length: dict[str, Any] | None = None,
    ) -> Self:
        lineage = _digest([name, version, [stage.key for stage in inputs], settings])
        return cls(name, _digest([lineage, length or {}]), lineage, cache, inputs)

    @property
    def folder(self) -> Location:
        return self.cache / f"{self.name}-{self.key}"

    @property
    def part(self) -> Location:
        """What this stage gives to the model, if anything."""
        return self.folder / "part"

    @property
    def lock(self) -> Location:
        return self.cache / "locks" / f"{self.name}-{self.lineage}.json"

    def checkpoints(self) -> Location:
        return self.cache / "checkpoints" / f"{self.name}-{_digest([self.lineage, self._input_fingerprints()])}"

    def summary(self) -> Summary:
        summary: Summary = (self.folder / _MANIFEST).read_json()["summary"]
        return summary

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
