"""The presets. Each lists how it departs from the defaults, or from the file that it `extends`."""

from importlib import resources
from typing import Any

import yaml

from nlo_core.errors import NloError
from nlo_core.settings.flat import Flat, flatten
from nlo_core.settings.run import PRESET_REVISION

PRESETS = ("demo", "cpu", "gpu", "paper")


def preset_values(preset: str, revision: int) -> Flat:
    if preset not in PRESETS:
        raise NloError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    values, superseded = _values(preset), _packaged("superseded")
    for earlier in reversed(range(revision, PRESET_REVISION)):
        values |= flatten(superseded[earlier].get(preset, {}))
    return values


def _values(name: str) -> Flat:
    tree = _packaged(name)
    return (_values(tree.pop("extends")) if "extends" in tree else {}) | flatten(tree)


def _packaged(name: str) -> Any:
    return yaml.safe_load(resources.files(__name__).joinpath(f"{name}.yaml").read_bytes())
