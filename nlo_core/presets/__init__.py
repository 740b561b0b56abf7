"""Resolving settings: a preset, then a file, then `KEY=VALUE` assignments."""

import difflib
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import yaml
from pydantic import ValidationError

from nlo_core.config import LENGTH_SETTINGS, PRESET_REVISION, SETTINGS_VERSION, Optimisation, Settings
from nlo_core.errors import NloError
from nlo_core.storage import Location

PRESETS = ("demo", "cpu", "gpu", "paper")

Flat = dict[str, Any]
"""Settings by dotted key, such as `decoder.noise`."""


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def read_file(file: Location) -> Flat:
    if not file.is_file():
        raise NloError(f"There is no settings file at {file}.")
    try:
        tree = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise NloError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict):
        raise NloError(f"{file} must hold settings, such as `decoder: {{noise: 0.8}}`.")
    if tree.get("version", SETTINGS_VERSION) != SETTINGS_VERSION:
        raise NloError(
            f"{file} has settings version {tree['version']}, and this release reads version "
            f"{SETTINGS_VERSION}. Upgrade nlo."
        )
    # What nlo wrote lacks only the settings of later releases, whose defaults keep the behaviour that it had.
    # A whole section that it lacks is for something that it never ran, so the preset supplies that.
    sections = {key for key, value in Settings().model_dump().items() if isinstance(value, dict)}
    defaults = Settings().model_dump(mode="json", exclude={"compute", *sections - tree.keys()})
    whole = flatten(defaults) if tree.pop("resolved", False) else {}
    return whole | flatten({key: value for key, value in tree.items() if not (key in sections and value is None)})


def parse_assignments(assignments: Sequence[str]) -> Flat:
    flat: Flat = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value.strip():
            raise NloError(f"--set takes KEY=VALUE, such as decoder.noise=0.8; got {assignment!r}.")
        try:
            flat |= flatten({key.strip(): yaml.safe_load(value)})
        except yaml.YAMLError as error:
            raise NloError(f"Cannot read the value in --set {assignment}. Write a list as [a, b].") from error
    return flat


def resolve(preset: str, overrides: Flat) -> Settings:
    if preset not in PRESETS:
        raise NloError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    revision = revision_of(overrides)
    base, superseded = flatten(_packaged(preset)), _packaged("superseded")
    for earlier in reversed(range(revision, PRESET_REVISION)):
        base |= flatten(superseded[earlier].get(preset, {}))
    return _override(base, overrides | {"preset": preset, "preset_revision": revision})


def revision_of(flat: Flat) -> int:
    return validate({"preset_revision": flat.get("preset_revision", PRESET_REVISION)}).preset_revision


def _packaged(name: str) -> Any:
    return yaml.safe_load(resources.files(__name__).joinpath(f"{name}.yaml").read_bytes())


def change(settings: Settings, overrides: Flat) -> Settings:
    return _override(flatten(settings.model_dump(mode="json")), overrides)


def _override(base: Flat, overrides: Flat) -> Settings:
    for section in (name for name, default in Settings() if isinstance(default, Optimisation)):
        if f"{section}.epochs" in overrides:  # or the preset's step counts would silently overrule it
            base = {key: value for key, value in base.items() if key not in {f"{section}.{n}" for n in LENGTH_SETTINGS}}
    return validate(base | overrides)


def validate(flat: Flat) -> Settings:
    known = flatten(Settings().model_dump())
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in known:
            raise NloError(f"Unknown setting {key!r}. Did you mean {_nearest(key, list(known))!r}?")
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"][:2] if isinstance(part, str))
        given = f" = {flat[key]!r}" if key in flat else ""
        raise NloError(f"Bad setting {key}{given}: {problem['msg'].removeprefix('Value error, ')}.") from error


def to_yaml(settings: Settings, without: set[str] | None = None) -> str:
    tree = {"resolved": True} | settings.model_dump(mode="json", exclude=without)
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def _nearest(key: str, known: list[str]) -> str:
    same_name = [candidate for candidate in known if key in candidate.split(".")]
    return difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]
