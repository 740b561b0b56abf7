"""The presets. Each lists how it departs from the defaults, or from the file that it `extends`."""

from functools import cache
from importlib import resources
from typing import Any

import yaml

from nlo_core.errors import NloError
from nlo_core.settings.flat import Flat, flatten

PRESETS = ("demo", "cpu", "transformer", "embeddings", "pretrained", "gpu", "paper")
_BY_DECODER = "with_decoder."


def preset_values(preset: str, decoder: str | None = None) -> Flat:
    """How a preset departs from the defaults. Its `with_decoder` block adds values for the kind `decoder`."""
    if preset not in PRESETS:
        raise NloError(f"There is no preset {preset!r}. Choose from {', '.join(PRESETS)}.")
    values = _values(preset)
    prefix = f"{_BY_DECODER}{decoder}."
    return {key: value for key, value in values.items() if not key.startswith(_BY_DECODER)} | {
        key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)
    }


def _values(name: str) -> Flat:
    tree = dict(_packaged(name))
    return (_values(tree.pop("extends")) if "extends" in tree else {}) | flatten(tree)


@cache
def _packaged(name: str) -> Any:
    return yaml.safe_load(resources.files(__name__).joinpath(f"{name}.yaml").read_bytes())
