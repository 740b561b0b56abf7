"""Settings by dotted key, such as `decoder.noise`: the form in which presets, files and `--set` are merged."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlo_core.errors import NloError

Flat = dict[str, Any]


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def parse_assignments(assignments: Sequence[str]) -> Flat:
    import yaml  # a served model has no use for it, and may lack it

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


def nested(flat: Flat) -> dict[str, Any]:
    """The inverse of `flatten`, for keys with at most one dot."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree
