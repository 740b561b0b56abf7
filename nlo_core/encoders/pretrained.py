"""Any sentence-transformers, BERT-style or GPT-style model, by hub name or folder. It is copied into ours."""

import re
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
import torch

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.encoders import ENCODERS
from nlo_core.encoders.kind import Encoder, Identity, PretrainedKind
from nlo_core.errors import NloError
from nlo_core.networks.hub import hub_name_or_path, loading, model_files, require_hub, saving_to
from nlo_core.settings.fields import Count
from nlo_core.settings.run import EncoderSettings, Settings
from nlo_core.settings.table import one_of
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

_POOLINGS = {"mean": "mean", "first": "cls", "last": "lasttoken", "max": "max"}
_CPU_BATCH, _GPU_BATCH = 32, 64
_WORD_OR_MARK = re.compile(r"\w{1,10}|\S")


class HubEncoderSettings(EncoderSettings):
    pooling: Literal["mean", "first", "last", "max"] | None = None
    layer: Count | None = None
    prefix: str = ""


def _open(name: str, device: str, **options: Any) -> Any:
    require_hub("A pretrained encoder")
    from sentence_transformers import SentenceTransformer

    choices = f"{one_of(ENCODERS)}, a Hugging Face model's name or folder, or a file of word vectors"
    with loading(f"Cannot load the encoder {name!r}. It should be {choices}."):
        return SentenceTransformer(name, device=device, **options)


def _configured(name: str, settings: HubEncoderSettings) -> Any:
    """Cut off after `layer`, so that the rest is neither stored nor run. A final layer norm, as GPT-2 has, stays."""
    model = _open(name, "cpu")
    if settings.layer:
        if settings.layer > (layers := getattr(getattr(model[0], "config", None), "num_hidden_layers", 0)):
            raise NloError(f"encoder.layer is {settings.layer}, and {name} has {layers} layers.")
        # Newer architectures also list something for each layer, such as its kind of attention.
        listed = {
            key: value for key, value in vars(model[0].config).items() if "layer" in key and isinstance(value, list)
        }
        cut = {key: value[: settings.layer] for key, value in listed.items() if len(value) == layers}
        model = _open(name, "cpu", config_kwargs={"num_hidden_layers": settings.layer} | cut)
    if settings.pooling:
        if len(model) < 2 or not hasattr(pooler := model[1], "pooling_mode"):
            raise NloError(f"{name} has no pooling to choose. Leave encoder.pooling out.")
        model[1] = type(pooler)(pooler.embedding_dimension, _POOLINGS[settings.pooling])
    if getattr(model.tokenizer, "pad_token", "") is None:  # GPT-2 has none, and padding is masked anyway
        model.tokenizer.pad_token = model.tokenizer.eos_token
    return model


class HubEncoder:
    def __init__(self, model: Any, prefix: str = "") -> None:
        """`prefix` goes before every sentence, with a space between: e5 expects `query:`."""
        self._model, self._prefix = model, f"{prefix.strip()} ".lstrip()

    @classmethod
    def named(cls, name: str, device: torch.device) -> Self:
        """Load an encoder from the hub or a folder, to measure with."""
        return cls(_configured(name, HubEncoderSettings()).to(device))

    def save(self, folder: str) -> None:
        self._model.save(folder, create_model_card=False, safe_serialization=True)

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        texts = [self._prefix + sentence or " " for sentence in sentences]  # GPT-2 makes no token of an empty string
        if self._model.device.type != "cpu" or len(texts) <= _CPU_BATCH:
            return self._encode(texts, _GPU_BATCH)
        # The library batches by characters. Words and marks predict tokens better, so less of a batch is padding.
        order = np.argsort([len(_WORD_OR_MARK.findall(text)) for text in texts], kind="stable")
        batches = np.split(order, range(_CPU_BATCH, len(order), _CPU_BATCH))
        vectors = [self._encode([texts[row] for row in rows], _CPU_BATCH) for rows in batches]
        return np.concatenate(vectors)[order.argsort()]

    def _encode(self, texts: list[str], batch_size: int) -> np.ndarray:
        return np.asarray(self._model.encode(texts, batch_size=batch_size, show_progress_bar=False), np.float32)


class Pretrained(PretrainedKind):
    title, settings, own_keys = "pretrained encoder", HubEncoderSettings, frozenset({"pooling", "layer", "prefix"})
    requirements, can_fine_tune = ("sentence-transformers",), True

    def identify(self, name: str, vectors: Vectors | None) -> Identity:
        """A folder is known by its content, and anything else is taken for a hub name."""
        if not (folder := Location.parse(name)).is_folder():
            return {"hub": name.removeprefix("sentence-transformers/")}
        return {file: (folder / file).sha256() for file in model_files(folder)}

    def recognises(self, name: str, identity: Identity) -> bool:
        return True

    def copy_in(self, settings: Settings, identity: Identity, folder: Location) -> None:
        model = _configured(hub_name_or_path(settings.encoder.name), settings.of(HubEncoderSettings))
        with saving_to(folder / "model") as local:
            HubEncoder(model).save(local)
        width = HubEncoder(model).encode(["a"]).shape[1]
        save_part(folder, self.name, {"width": width, "prefix": settings.of(HubEncoderSettings).prefix})

    def load(self, part: Part, device: torch.device) -> Encoder:
        with (part.folder / "model").as_local_folder() as folder:
            return HubEncoder(_open(folder, str(device), local_files_only=True), part.config["prefix"])
