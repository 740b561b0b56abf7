"""Any sentence-transformers, BERT-style or GPT-style model, by hub name or folder. It is copied into ours."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.encoders import ENCODERS
from nlo_core.encoders.kind import Encoder, Identity, PretrainedKind
from nlo_core.errors import NloError
from nlo_core.kernels.products import has_fast_bfloat16, transpose_in_memory
from nlo_core.networks.hub import hub_name_or_path, loading, model_files, require_hub, saving_to, use_fastest_attention
from nlo_core.networks.sentence_batches import embed
from nlo_core.settings.fields import Count
from nlo_core.settings.run import EncoderSettings, Settings
from nlo_core.settings.table import one_of
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

_POOLINGS = {"mean": "mean", "first": "cls", "last": "lasttoken", "max": "max"}


class HubEncoderSettings(EncoderSettings):
    pooling: Literal["mean", "first", "last", "max"] | None = None
    layer: Count | None = None
    prefix: str = ""


def _open(name: str, device: str, **options: Any) -> Any:
    require_hub("A pretrained encoder")
    from sentence_transformers import SentenceTransformer

    choices = f"{one_of(ENCODERS)}, a Hugging Face model's name or folder, or a file of word vectors"
    with loading(f"Cannot load the encoder {name!r}. It should be {choices}."):
        # A model that is stored in bfloat16 would otherwise stay so, and its vectors would depend on the batch.
        return SentenceTransformer(name, device=device, **options).float().eval()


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
        if model.transformers_model is not None:
            use_fastest_attention(model.transformers_model)
            transpose_in_memory(model.transformers_model)

    @classmethod
    def named(cls, name: str, device: torch.device, prefix: str = "") -> Self:
        """Load an encoder from the hub or a folder."""
        return cls(_configured(hub_name_or_path(name), HubEncoderSettings()).to(device), prefix)

    @property
    def tokenizer(self) -> Any:
        return self._model.tokenizer

    def save(self, folder: str) -> None:
        self._model.save(folder, create_model_card=False, safe_serialization=True)

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return embed(self._model, self._texts(sentences))

    @property
    def can_approximate(self) -> bool:
        return has_fast_bfloat16(self._model.device)

    def approximate(self, sentences: Sequence[str]) -> np.ndarray:
        """`encode` in bfloat16. Its vectors have a cosine of about 0.9999 with the true ones."""
        return embed(self._in_bfloat16, self._texts(sentences))

    @cached_property
    def _in_bfloat16(self) -> Any:
        return copy.deepcopy(self._model).to(torch.bfloat16)

    def _texts(self, sentences: Sequence[str]) -> list[str]:
        return [self._prefix + sentence or " " for sentence in sentences]  # GPT-2 makes no token of an empty string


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
