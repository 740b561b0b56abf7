"""A part of a model, such as its decoder: a folder with a kind, a version, JSON and safetensors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nlo_core.errors import NloError
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage import migrate
from nlo_core.storage.location import Location

if TYPE_CHECKING:
    from torch import nn

Loader = TypeVar("Loader")
Network = TypeVar("Network", bound="nn.Module")
LEXICAL, LEXICAL_NETWORK = "lexical", "network"
"""The kind of a decoder's part that has the lexical term, and its subfolder for the decoder itself."""


@dataclass(frozen=True)
class Part:
    """A stored part. Its `kind` is a name in a table, or the address of a component from outside."""

    folder: Location
    kind: str
    version: int
    config: dict[str, Any]

    @classmethod
    def open(cls, folder: Location) -> Self:
        header = migrate.part((folder / "part.json").read_json(), folder)
        return cls(folder, header["kind"], header["version"], header["config"])

    def unwrapped(self) -> Self:
        """The decoder inside a part that holds the lexical term. For any other part, that part itself."""
        return self.open(self.folder / LEXICAL_NETWORK) if self.kind == LEXICAL else self

    def choose(self, kinds: Mapping[str, Loader]) -> Loader:
        """This part's entry in a table of kinds."""
        if self.kind not in kinds:
            raise NloError(f"{self.folder} is of kind {self.kind!r}, which this release lacks. Upgrade nlo.")
        return kinds[self.kind]

    def restore(self, network: Network) -> Network:
        """Fill `network` with this part's weights, and freeze it."""
        from safetensors.torch import load

        network.load_state_dict(load((self.folder / "weights.safetensors").read_bytes()))
        return network.eval().requires_grad_(False)


def save_part(folder: Location, kind: str, config: dict[str, Any], network: "nn.Module | None" = None) -> None:
    """Store a part. `config` is what builds `network` again, and must suit JSON."""
    if network is not None:
        from safetensors.torch import save

        weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        (folder / "weights.safetensors").write_bytes(save(weights))
    (folder / "part.json").write_json({"kind": kind, "version": FORMAT_VERSION, "config": config})


def set_kind(folder: Location, kind: str) -> None:
    """Change the kind of the part in `folder`, if there is one, and so which component loads it."""
    if (folder / "part.json").is_file():
        part = Part.open(folder).unwrapped()
        save_part(part.folder, kind, part.config)
