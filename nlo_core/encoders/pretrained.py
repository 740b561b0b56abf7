"""Any sentence-transformers model, by hub name or folder. It is copied into the model that uses it."""

import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from nlo_core.errors import NloError
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location


def _open(name: str, device: str, *, local_files_only: bool) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging
    except ImportError as error:
        raise NloError(
            "Encoders other than `gru` need sentence-transformers. In a checkout of nlo, run "
            '`make install-all` or `pip install ".[hub]"`.'
        ) from error
    logging.disable_progress_bar()
    try:
        return SentenceTransformer(name, device=device, local_files_only=local_files_only)
    except Exception as error:  # the hub, transformers and safetensors each have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise NloError(
            f"Cannot load the encoder {name!r}. It should be `gru`, or the hub name or folder of a "
            f"sentence-transformers model. ({reason})"
        ) from error


class PretrainedEncoder:
    kind = "sentence-transformers"

    def __init__(self, part: Part, device: torch.device) -> None:
        with (part.folder / "model").as_local_folder() as folder:
            self._model = _open(folder, str(device), local_files_only=True)

    @classmethod
    def copy_in(cls, name: str, folder: Location) -> int:
        """Store the model as a part. Returns its vectors' width."""
        source = Location.parse(name)
        model = _open(source.path if source.is_folder() else name, "cpu", local_files_only=False)
        with tempfile.TemporaryDirectory() as scratch:
            model.save(scratch, create_model_card=False, safe_serialization=True)
            Location.parse(scratch).copy_folder_to(folder / "model")
        width = int(model.encode(["a"], show_progress_bar=False).shape[1])
        save_part(folder, cls.kind, {"width": width})
        return width

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return np.asarray(self._model.encode(list(sentences), batch_size=64, show_progress_bar=False), np.float32)
