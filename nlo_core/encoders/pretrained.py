"""Any sentence-transformers, BERT-style or GPT-style model, by hub name or folder. It is copied into ours."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from nlo_core.config import EncoderSettings
from nlo_core.errors import NloError
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location

_POOLINGS = {"mean": "mean", "first": "cls", "last": "lasttoken", "max": "max"}


def require_hub(user: str = "A pretrained encoder") -> None:
    try:
        import sentence_transformers  # noqa: F401
        from transformers.utils import logging
    except ImportError as error:
        raise NloError(
            f"{user} needs sentence-transformers. In a checkout of nlo, run `make install-all` or "
            '`pip install ".[hub]"`.'
        ) from error
    logging.disable_progress_bar()
    logging.set_verbosity_error()  # or it lists every weight of a head that is not used


def _open(name: str, device: str, **options: Any) -> Any:
    require_hub()
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(name, device=device, **options)
    except Exception as error:  # the hub, transformers and safetensors each have errors of their own
        reason = str(error).strip().partition("\n")[0]
        raise NloError(
            f"Cannot load the encoder {name!r}. It should be gru, lsa, word2vec, elmo or mlm, a Hugging Face model's "
            f"name or folder, or a file of word vectors. ({reason})"
        ) from error


def _configured(name: str, settings: EncoderSettings) -> Any:
    """Cut off after `layer`, so that the rest is neither stored nor run. A final layer norm, as GPT-2 has, stays."""
    model = _open(name, "cpu")
    if settings.layer:
        if settings.layer > (layers := getattr(getattr(model[0], "config", None), "num_hidden_layers", 0)):
            raise NloError(f"encoder.layer is {settings.layer}, and {name} has {layers} layers.")
        model = _open(name, "cpu", config_kwargs={"num_hidden_layers": settings.layer})
    if settings.pooling:
        if len(model) < 2 or not hasattr(pooler := model[1], "pooling_mode"):
            raise NloError(f"{name} has no pooling to choose. Leave encoder.pooling out.")
        model[1] = type(pooler)(pooler.embedding_dimension, _POOLINGS[settings.pooling])
    if getattr(model.tokenizer, "pad_token", "") is None:  # GPT-2 has none, and padding is masked anyway
        model.tokenizer.pad_token = model.tokenizer.eos_token
    return model


def _encode(model: Any, sentences: Sequence[str]) -> np.ndarray:
    texts = [sentence or " " for sentence in sentences]  # GPT-2 makes no token of nothing
    return np.asarray(model.encode(texts, batch_size=64, show_progress_bar=False), np.float32)


def hub_encoder(name: str, device: torch.device) -> Callable[[Sequence[str]], np.ndarray]:
    """For measuring. It is stored nowhere."""
    return partial(_encode, _configured(name, EncoderSettings()).to(device))


class PretrainedEncoder:
    kind = "sentence-transformers"

    def __init__(self, part: Part, device: torch.device) -> None:
        with (part.folder / "model").as_local_folder() as folder:
            self._model = _open(folder, str(device), local_files_only=True)

    @classmethod
    def copy_in(cls, settings: EncoderSettings, folder: Location) -> int:
        """Store the model as a part. Returns its vectors' width."""
        source = Location.parse(settings.name)
        model = _configured(source.path if source.is_folder() else settings.name, settings)
        with tempfile.TemporaryDirectory() as scratch:
            model.save(scratch, create_model_card=False, safe_serialization=True)
            Location.parse(scratch).copy_folder_to(folder / "model")
        width = int(model.encode(["a"], show_progress_bar=False).shape[1])
        save_part(folder, cls.kind, {"width": width})
        return width

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return _encode(self._model, sentences)
