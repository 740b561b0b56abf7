"""Starting a network from the weights of an earlier model, which `--init` names."""

from collections.abc import Mapping, Sequence

from safetensors.torch import load
from torch import Tensor, nn

from nlo_core.errors import NloError
from nlo_core.storage.parts import Part

_BY_LABEL = ("embedding.weight", "shortcut")
"""The weights of a prior that have a row for each label."""
_OF_THE_CORPUS = ("label_counts", "givens.", "mixture.", "sphere.")
"""What a prior has counted or fitted on the new corpus, and keeps."""


def start_decoder_from(decoder: nn.Module, earlier: nn.Module) -> None:
    """Copy the earlier decoder's weights. Positions that it never reached start as its last one."""
    weights, own = earlier.state_dict(), decoder.state_dict()
    for name in weights.keys() & own.keys():
        if name.endswith("positions"):
            weights[name] = weights[name][[min(row, len(weights[name]) - 1) for row in range(len(own[name]))]]
    _load(decoder, weights, "decoder")


def start_prior_from(prior: nn.Module, earlier: Part, labels: Sequence[str], section: str) -> None:
    """Copy the earlier prior's weights. Labels are matched by name, and a new one starts as the mean of the old."""
    weights, known = load((earlier.folder / "weights.safetensors").read_bytes()), list(earlier.config.get("labels", ()))
    for name, table in weights.items():
        if known and name in _BY_LABEL:
            weights[name] = table.mean(0).repeat(len(labels), 1)
            for row, label in enumerate(labels):
                if label in known:
                    weights[name][row] = table[known.index(label)]
    weights = {name: value for name, value in weights.items() if not name.startswith(_OF_THE_CORPUS)}
    weights |= {name: value for name, value in prior.state_dict().items() if name.startswith(_OF_THE_CORPUS)}
    _load(prior, weights, section)


def _load(network: nn.Module, weights: Mapping[str, Tensor], section: str) -> None:
    own = network.state_dict()
    if own.keys() != weights.keys() or any(own[name].shape != weights[name].shape for name in own):
        raise NloError(
            f"The {section} of --init has other layers than the `{section}` settings ask for. Leave out the settings "
            "that change its size or form, or leave out --init."
        )
    network.load_state_dict(weights)
