"""A table of the components that a setting can name."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from inspect import get_annotations
from typing import Any, TypeVar

from nlo_core.errors import NloError
from nlo_core.settings.outside import component_class, is_address

Kind = TypeVar("Kind")


class Table(Mapping[str, Kind]):
    """Maps a name to its component, which is written as `module.Class` within `package`.

    A component's module is imported when it is first looked up, so listing the names imports no torch.

    A table with a `base` class also takes the address of any subclass of it from outside nlo. `in` is true of every
    address and imports nothing. Iteration gives only the built-in names.
    """

    def __init__(self, package: str, classes: dict[str, str], base: str | None = None) -> None:
        self._package = package
        self._classes = classes
        self._base = base
        self._imported: dict[str, Kind] = {}

    def __getitem__(self, name: str) -> Kind:
        if self._base and is_address(name):
            return self._from_outside(name, self._import(self._base))
        if name not in self._imported:
            self._imported[name] = self._import(self._classes[name])(name)
        return self._imported[name]

    def __contains__(self, name: object) -> bool:
        return name in self._classes or (self._base is not None and is_address(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)

    def _import(self, path: str) -> Any:
        module, _, attribute = path.rpartition(".")
        return getattr(import_module(f"{self._package}.{module}"), attribute)

    def _from_outside(self, address: str, base: Any) -> Kind:
        subclass = component_class(address)
        if not issubclass(subclass, base):
            role = self._package.rpartition(".")[2].removesuffix("s")
            raise NloError(f"{address} is no {role}: it must be a subclass of {base.__module__}.{base.__name__}.")
        declared = (name for parent in base.__mro__ for name in get_annotations(parent))
        if missing := [name for name in declared if not hasattr(subclass, name)]:
            raise NloError(f"{address} must define {' and '.join(missing)}, as docs/components.md shows.")
        component: Kind = subclass(address)
        return component


def one_of(names: Iterable[str]) -> str:
    """The names as help and messages list them: `a, b or c`."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
