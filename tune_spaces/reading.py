"""Reading a search space's file."""

from importlib import resources
from typing import Any

from pydantic import ValidationError

from nlo_core.errors import NloError
from nlo_core.settings.flat import Flat, parse_yaml
from nlo_core.storage.location import Location
from tune_spaces import SPACES
from tune_spaces.space import SPACE_VERSION, SpaceFile


def read_space(name: str) -> SpaceFile:
    """`name` is that of a built-in space, or a file."""
    if name in SPACES:
        data = resources.files("tune_spaces").joinpath(f"{name}.yaml").read_bytes()
    elif (file := Location.parse(name)).is_file():
        data = file.read_bytes()
    else:
        raise NloError(f"There is no space {name!r}. Choose from {', '.join(SPACES)}, or name a YAML file.")
    return parse_space(parse_yaml(data, f"{name} is not valid YAML"), name)


def parse_space(tree: object, name: str) -> SpaceFile:
    """Check the content of a space's file. Messages call it `name`."""
    if not isinstance(tree, dict) or not isinstance(tree.get("settings"), dict):
        raise NloError(f"{name} must list what to search, as in `settings: {{decoder.noise: [0.8, 1.2]}}`.")
    if tree.get("version", SPACE_VERSION) != SPACE_VERSION:
        raise NloError(f"{name} has version {tree['version']}, and this release reads {SPACE_VERSION}. Upgrade nlo.")
    try:
        return SpaceFile.model_validate(tree | {"settings": dotted_keys(tree["settings"])})
    except ValidationError as error:
        problem = error.errors()[0]
        place = " ".join(str(part) for part in problem["loc"])
        raise NloError(f"Bad space {name}: {place}: {problem['msg'].removeprefix('Value error, ')}.") from error


def dotted_keys(settings: dict[Any, object]) -> Flat:
    """`gan: {hidden: ...}` is `gan.hidden: ...`, as in a settings file."""
    flat: Flat = {}
    for key, value in settings.items():
        if "." not in str(key) and isinstance(value, dict):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[str(key)] = value
    return flat
