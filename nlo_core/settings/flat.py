"""Settings by dotted key, such as `decoder.noise`: the form in which presets, files and `--set` are merged."""

import copy
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from nlo_core.errors import NloError

Flat = dict[str, Any]
_MAX_DEPTH, _MAX_VALUES = 16, 100_000


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


@lru_cache(maxsize=8)
def _loaded(text: str | bytes) -> Any:
    """A command reads its run's settings several times, and PyYAML takes a tenth of a second over them."""
    import yaml

    return yaml.safe_load(text)


def parse_yaml(text: str | bytes, failure: str) -> Any:
    """`failure` is the start of the error's message. An alias can make a short text into a huge or endless value."""
    import yaml  # a served model has no use for it, and may lack it

    too_large = NloError(
        f"{failure}: it is nested past {_MAX_DEPTH} levels, or has over {_MAX_VALUES:,} values. Flatten it."
    )
    try:
        level = [tree := copy.deepcopy(_loaded(text))]
    except (yaml.YAMLError, ValueError) as error:
        raise NloError(f"{failure}: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise too_large from error
    for _ in range(_MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := list(islice(chain.from_iterable(inner), _MAX_VALUES))):
            return tree
        if len(level) == _MAX_VALUES:
            break
    raise too_large


def parse_assignments(assignments: Sequence[str]) -> Flat:
    flat: Flat = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value.strip():
            raise NloError(f"--set takes KEY=VALUE, such as decoder.noise=0.8; got {assignment!r}.")
        failure = f"Cannot read the value in --set {assignment[:100]} (write a list as [a, b])"
        is_text = key.strip() == "encoder.prefix" and value[0] not in "'\""  # YAML would take `query:` for a mapping
        flat |= flatten({key.strip(): value if is_text else parse_yaml(value, failure)})
    return flat


def nested(flat: Flat) -> dict[str, Any]:
    """The inverse of `flatten`, for keys with at most one dot."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    return tree
