"""Neural latent outlines: sample sentences from a trained model, and move between sentences and vectors.

The names in `__all__` are the public API. The submodules are internal.
"""

from typing import TYPE_CHECKING

from nlo_core.errors import NloError

if TYPE_CHECKING:
    from nlo_core.model import OutlineModel
    from nlo_core.search.inverter import Inverter

__all__ = ["Inverter", "NloError", "OutlineModel"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that reading settings or scoring text does not wait for torch.
    if name == "OutlineModel":
        from nlo_core.model import OutlineModel

        return OutlineModel
    if name == "Inverter":
        from nlo_core.search.inverter import Inverter

        return Inverter
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
