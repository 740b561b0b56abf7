"""A model on disk: a versioned manifest of named parts, with a checksum for every file."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel, ValidationError

from nlo_core.errors import NloError
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage import migrate
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part

MANIFEST = "manifest.json"


class Entry(BaseModel):
    """One part, as the manifest lists it."""

    kind: str
    version: int
    key: str
    """The key of the stage that made this part."""
    folder: str
    files: dict[str, str]


class DefaultBeam(BaseModel):
    """The beam search that a model samples with, when no decoding is asked for."""

    width: int
    noise: float
    """Takes the place of the model's own noise."""


class Manifest(BaseModel):
    """The content of a model's `manifest.json`."""

    format: str = "nlo-model"
    version: int = FORMAT_VERSION
    default_prior: str
    noise: float
    """Added to a prior's vectors, in the decoder's units."""
    told_noise: float | None = None
    """The noise level s in the scale 1 / (1 + s^2) that is applied to vectors, if that is not `noise`."""
    default_beam: DefaultBeam | None = None
    parts: dict[str, Entry]
    """`tokeniser`, `encoder` (optional), `transform`, `decoder`, `prior/NAME`, and any `noise`, `constraints`,
    `filter`, `copy_filter` and `system/NAME`."""


@dataclass(frozen=True)
class ModelFolder:
    """A stored model, whose parts are checked as they are asked for."""

    root: Location
    manifest: Manifest

    @classmethod
    def open(cls, path: Location) -> Self:
        """`path` is a model folder, or a run folder that holds one."""
        root = next((root for root in (path, path / "model") if (root / MANIFEST).is_file()), None)
        if root is None:
            if not path.exists():
                raise NloError(f"There is no run or model folder at {path}.")
            raise NloError(
                f"{path} holds no finished model: {MANIFEST} is missing. If its training was stopped, run the "
                "same `nlo train` command again to finish it."
            )
        try:
            return cls(root, Manifest.model_validate(migrate.manifest((root / MANIFEST).read_json(), root)))
        except (ValueError, KeyError, TypeError, ValidationError) as error:
            raise _damaged(root, f"{MANIFEST} cannot be read") from error

    @property
    def priors(self) -> list[str]:
        """The names of its priors, the default first. The Gaussian is only a control, and is not among them."""
        held = [name.removeprefix("prior/") for name in self.manifest.parts if name.startswith("prior/")]
        return [name for name in dict.fromkeys([self.manifest.default_prior, *held]) if name != "gaussian"]

    def has(self, name: str) -> bool:
        return name in self.manifest.parts

    def part(self, name: str) -> Location:
        """The folder of a part, once its files are known to be as they were written."""
        if name not in self.manifest.parts:
            raise _damaged(self.root, f"it has no {name}")
        entry = self.manifest.parts[name]
        for file, checksum in entry.files.items():
            location = self.root / entry.folder / file
            if not location.is_file():
                raise _damaged(self.root, f"{entry.folder}/{file} is missing")
            if location.sha256() != checksum:
                raise _damaged(self.root, f"{entry.folder}/{file} does not match its checksum")
        return self.root / entry.folder


def write_model(
    root: Location,
    parts: Mapping[str, tuple[str, Location]],
    default_prior: str,
    noise: float,
    default_beam: DefaultBeam | None = None,
) -> bool:
    """Make `root` hold these parts, each given by its key and its folder. Returns whether anything changed.

    Folders are named by content and the manifest is written last, so an interruption leaves the old model whole.
    """
    entries, changed = {}, False
    for name, (key, source) in parts.items():
        part = Part.open(source)
        files = source.checksums()
        folder = f"{re.sub('[/:]', '-', name)}-{hashlib.sha256(repr(files).encode()).hexdigest()[:8]}"
        entries[name] = Entry(kind=part.kind, version=part.version, key=key, folder=folder, files=files)
        if (root / folder).checksums() != files:
            source.copy_folder_to(root / folder)
            changed = True
    try:
        held = ModelFolder.open(root).manifest
    except NloError:
        held = Manifest(default_prior="", noise=0, parts={})
    if (held.default_prior, held.noise, held.default_beam, held.parts) != (default_prior, noise, default_beam, entries):
        manifest = Manifest(default_prior=default_prior, noise=noise, default_beam=default_beam, parts=entries)
        (root / MANIFEST).write_json(manifest.model_dump())
        changed = True
    replaced = {entry.folder for entry in held.parts.values()} - {entry.folder for entry in entries.values()}
    for child in root.children():
        if child.name in replaced:
            child.delete()
    return changed


def _damaged(root: Location, cause: str) -> NloError:
    return NloError(
        f"The model in {root} is damaged: {cause}. Copy it again, or repeat its `nlo train` command, which "
        "rebuilds it from the run's finished stages."
    )
