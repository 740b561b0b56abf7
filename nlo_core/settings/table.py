"""A table of the components that a setting can name."""

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from typing import TypeVar

Kind = TypeVar("Kind")


class Table(Mapping[str, Kind]):
    """Maps a name to its component, which is written as `module.Class` within `package`.

    A component's module is imported when it is first looked up, so listing the names imports no torch.
    """

    def __init__(self, package: str, classes: dict[str, str]) -> None:
        self._package, self._classes, self._imported = package, classes, dict[str, Kind]()

    def __getitem__(self, name: str) -> Kind:
        if name not in self._imported:
            module, _, attribute = self._classes[name].rpartition(".")
            self._imported[name] = getattr(import_module(f"{self._package}.{module}"), attribute)(name)
        return self._imported[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)


def one_of(names: Iterable[str]) -> str:
    """The names as help and messages list them: `a, b or c`."""
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
