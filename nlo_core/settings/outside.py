"""Components from outside nlo, each known by its address, such as `mypackage.kde:Kde`.

An address is imported only if the user has named it: on the command line, in a Python argument or in NLO_COMPONENTS.
A file never names one, since importing runs code, and models, runs and settings files are passed around.
"""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from nlo_core.errors import NloError, describe_error
from nlo_core.settings.key import digest

CHOICE_KEYS = ("encoder.name", "decoder.name", "prior", "other_priors", "systems")
"""The settings whose values are names of components."""
_ADDRESS = re.compile(r"(?:[^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*")
"""No hub name has a colon, and every URI has a slash. A file with such a name can be written `./a:b`."""

_allowed: set[str] = set()
_source_hashes: dict[str, str] = {}
"""For each address, the hash that its source had when this process, or its driver, first imported it."""
_classes: dict[str, type] = {}


def is_address(name: object) -> bool:
    return isinstance(name, str) and _ADDRESS.fullmatch(name) is not None


def split_names(names: object) -> list[str]:
    """The names in a list, or in a text with commas. All but addresses are lower-cased."""
    listed = names if isinstance(names, list | tuple) else str(names or "").split(",")
    stripped = (str(name).strip() for name in listed)
    return [name if is_address(name) else name.lower() for name in stripped if name]


def allow(addresses: Iterable[str]) -> None:
    """Import components that the user has named. From then on, this process's models and settings may use them."""
    for address in [addresses] if isinstance(addresses, str) else addresses:
        if not is_address(address):
            raise NloError(f"{address!r} is no component's address. Write MODULE:CLASS, such as mypackage.kde:Kde.")
        _allowed.add(address)
        _classes[address] = _import(address)


def allow_chosen(overrides: Mapping[str, Any]) -> None:
    """Allow the components that these settings choose. They must be the user's own arguments, and not a file's."""
    allow(name for key in CHOICE_KEYS for name in split_names(overrides.get(key)) if is_address(name))


class AllowedComponents:
    """Send one to a worker. Unpickling it allows the sender's components there, provided their source is the same."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (sorted(_named()), dict(_source_hashes))


def _inherit(addresses: list[str], source_hashes: dict[str, str]) -> AllowedComponents:
    _allowed.update(addresses)
    for address, expected in source_hashes.items():
        if _source_hashes.setdefault(address, expected) != expected:
            raise _source_changed(address)
    return AllowedComponents()


def component_class(address: str) -> type:
    """The class at an address. One that the user has not named is refused, with nothing imported."""
    if address not in _named():
        raise NloError(
            f"This needs the component {address}, and nlo imports only code that you name. If you trust it, give "
            f"--component {address}, or components=[{address!r}] to OutlineModel.load, or set NLO_COMPONENTS={address}."
        )
    if address not in _classes:
        _classes[address] = _import(address)
    return _classes[address]


def source_hash(address: str) -> str:
    """A hash of the component's module and of the user's other modules that it imports, as they are running."""
    component_class(address)
    return _source_hashes[address]


def _named() -> set[str]:
    return _allowed | set(split_names(os.environ.get("NLO_COMPONENTS")))


def _import(address: str) -> type:
    module_name, _, class_name = address.partition(":")
    if module_name == "__main__":
        raise NloError(f"Workers cannot import {address}. Move {class_name} into a module, and name it by that.")
    try:
        if not find_spec(module_name.partition(".")[0]):
            sys.path.append(os.getcwd())  # which `python -m ray_jobs` searches, and the script `nlo` does not
        module = import_module(module_name)
    except Exception as error:  # the module may raise anything
        message = f"Cannot import {address} ({describe_error(error)})."
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            message += " Give a module that is installed or in the working folder, with dots and without .py."
        raise NloError(message) from error
    file, component = getattr(module, "__file__", None), getattr(module, class_name, None)
    if not (file and isinstance(component, type)):
        raise NloError(f"Cannot import {address}: {file or module_name} has no class {class_name}.")
    current = _hash_sources(module_name, Path(file))
    if _source_hashes.setdefault(address, current) != current:
        raise _source_changed(address)
    return component


def _source_changed(address: str) -> NloError:
    return NloError(
        f"The source of {address} has changed since it was first imported, or differs between nodes. Repeat the "
        "command, or start Python and Ray again."
    )


def _hash_sources(module_name: str, file: Path) -> str:
    """Hash a module's file, and all that it imports from the same folder of Python's path, directly or not.

    Of installed packages, only the module's own counts. Import statements are read, and not run, so that those inside
    functions count too.
    """
    root = file.parents[module_name.count(".") + (file.stem == "__init__")]
    installed = root.name in ("site-packages", "dist-packages")
    pending, sources = [module_name], dict[Path, bytes]()
    while pending:
        parts = pending.pop().split(".")
        if parts[0] == "nlo_core" or (installed and parts[0] != module_name.partition(".")[0]):
            continue
        packages = (root.joinpath(*parts[: depth + 1], "__init__.py") for depth in range(len(parts)))
        for path in (*packages, root.joinpath(*parts).with_suffix(".py")):
            if path not in sources and path.is_file():
                sources[path] = path.read_bytes()
                pending += _imported_names(sources[path], path.relative_to(root).parent.parts)
    return digest(sorted(hashlib.sha256(text).hexdigest() for text in {file.read_bytes(), *sources.values()}))


def _imported_names(source: bytes, package: tuple[str, ...]) -> Iterator[str]:
    """The dotted name of whatever a file in `package` imports. `from a import b` gives both `a` and `a.b`."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # Python reports it, if the file is ever imported
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else ()
            for name in (None, *(alias.name for alias in node.names)):
                if dotted := ".".join(filter(None, [*parent, node.module, name])):
                    yield dotted
