"""nlo's three Ray programs, `encode`, `train` and `sweep`, and the command line and MLflow logging around them.

The names in `__all__` are the public API. The submodules are internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ray_jobs.encoding import encode
    from ray_jobs.training import train
    from ray_jobs.tuning import sweep

__all__ = ["encode", "sweep", "train"]
_MODULES = {"encode": "encoding", "train": "training", "sweep": "tuning"}


def __getattr__(name: str) -> object:
    # Imported on first use, so that `nlo --help` waits for neither Ray nor torch.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
