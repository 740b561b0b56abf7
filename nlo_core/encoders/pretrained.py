"""Any sentence-transformers, BERT-style or GPT-style model, by hub name or folder. It is copied into ours."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.encoders import ENCODERS
from nlo_core.encoders.hub_options import AS_PUBLISHED, HubOptions
from nlo_core.encoders.kind import Encoder, Identity, PretrainedKind
from nlo_core.errors import NloError
from nlo_core.kernels.products import has_fast_bfloat16, transpose_in_memory
from nlo_core.networks.hub import (
    hub_name_or_path,
    loading,
    missing_weights,
    model_files,
    require_hub,
    saving_to,
    use_fastest_attention,
)
from nlo_core.networks.sentence_batches import embed, prompt_in_effect
from nlo_core.settings.fields import Count
from nlo_core.settings.outside import is_address
from nlo_core.settings.run import EncoderSettings, Settings
from nlo_core.settings.table import one_of
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.cost import Cost, Sizes

_POOLINGS = {"mean": "mean", "first": "cls", "last": "lasttoken", "max": "max"}


class HubEncoderSettings(EncoderSettings):
    pooling: Literal["mean", "first", "last", "max"] | None = None
    layer: Count | None = None
    prefix: str = ""
    prompt_name: str | None = None

    @property
    def options(self) -> HubOptions:
        return HubOptions(self.prefix, self.prompt_name)


def _open(name: str, device: str, **options: Any) -> Any:
    require_hub("A pretrained encoder")
    from sentence_transformers import SentenceTransformer

    choices = f"{one_of(ENCODERS)}, a Hugging Face model's name or folder, or a file of word vectors"
    with loading(f"Cannot load the encoder {name!r}. It should be {choices}."):
        # A model that is stored in bfloat16 would otherwise stay so, and its vectors would depend on the batch.
        return SentenceTransformer(name, device=device, **options).float().eval()


def _open_whole(name: str, trust_remote_code: bool) -> Any:
    """Open a model that a user has named, and refuse it unless all of it has loaded.

    Without its own code, a model is built as the stock architecture that its config names. The library only logs that
    the weights do not fit that, and the vectors would be those of a random network.
    """
    if is_address(name):
        raise NloError(f"{name} has to be fitted first. Give it to `nlo train --encoder`, and then name that run here.")
    require_hub("A pretrained encoder")
    needs_code = NloError(
        f"The encoder {name!r} needs to run Python code of its own. If you trust its authors, give --trust-remote-code "
        "to encode, decode or audit. A model folder holds no code, so to train over it, encode the corpus and give "
        "--vectors."
    )
    try:
        with missing_weights() as missing:
            model = _open(name, "cpu", trust_remote_code=trust_remote_code)
    except NloError as error:
        if not trust_remote_code and "trust_remote_code" in str(error.__cause__):
            raise needs_code from error
        raise
    if not trust_remote_code and "AutoModel" in (getattr(model.config, "auto_map", None) or {}):
        raise needs_code
    if needed := [weight for weight in missing if not weight.startswith("pooler.")]:  # no vector passes through that
        raise NloError(
            f"The files of the encoder {name!r} lack weights, such as {needed[0]}. Its vectors would be random."
        )
    return model


def _configured(name: str, settings: HubEncoderSettings, trust_remote_code: bool = False) -> Any:
    """Cut off after `layer`, so that the rest is neither stored nor run. A final layer norm, as GPT-2 has, stays."""
    model = _open_whole(name, trust_remote_code)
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


def _prompt(model: Any, options: HubOptions) -> str | None:
    """The text of the prompt that the options ask for. `None` leaves the model its default."""
    if options.prompt_name is None:
        return options.prefix or None
    if options.prompt_name not in model.prompts:
        known = ", ".join(name for name, text in model.prompts.items() if text) or "none"
        raise NloError(f"The encoder has no prompt named {options.prompt_name!r}. Its prompts are: {known}.")
    return str(model.prompts[options.prompt_name])


def _save(model: Any, folder: str) -> None:
    model.save(folder, create_model_card=False, safe_serialization=True)


class HubEncoder:
    """Gives the vectors that `SentenceTransformer.encode` does, faster."""

    def __init__(self, model: Any, prompt: str | None = None, opening: str = "") -> None:
        """`prompt` is the library's. `opening` begins each sentence itself, so it follows any prompt and is pooled."""
        self._model, self._prompt, self._opening = model, prompt, opening
        if model.transformers_model is not None:
            use_fastest_attention(model.transformers_model)
            transpose_in_memory(model.transformers_model)

    @classmethod
    def named(cls, name: str, device: torch.device, options: HubOptions = AS_PUBLISHED) -> Self:
        """Load an encoder from the hub or a folder."""
        model = _configured(hub_name_or_path(name), HubEncoderSettings(), options.trust_remote_code).to(device)
        encoder = cls(model, _prompt(model, options))
        if options.dimensions:
            if options.dimensions > (width := encoder.encode(["a"]).shape[1]):
                raise NloError(f"--dimensions is {options.dimensions:,}, and the vectors of {name} have {width:,}.")
            model.truncate_dim = options.dimensions
        return encoder

    @property
    def tokenizer(self) -> Any:
        return self._model.tokenizer

    def save(self, folder: str) -> None:
        _save(self._model, folder)

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return embed(self._model, self._texts(sentences), self._prompt)

    def is_cut(self, sentences: Sequence[str]) -> list[bool]:
        """Whether each sentence is longer than the model reads, so that its vector lacks its end."""
        limit, prompt = self._model.max_seq_length, prompt_in_effect(self._model, self._prompt) or ""
        texts, cut = self._texts(sentences), [False] * len(sentences)
        if self._model.transformers_model is None or not limit:
            return cut
        # A token holds at least one byte, so most texts need no second pass of the tokeniser.
        least_bytes = limit - self.tokenizer.num_special_tokens_to_add() - len(prompt.encode())
        if long := [row for row, text in enumerate(texts) if len(text.encode()) >= least_bytes]:
            tokens = self.tokenizer([prompt + texts[row] for row in long], truncation=True, max_length=limit + 1)
            for row, ids in zip(long, tokens["input_ids"], strict=True):
                cut[row] = len(ids) > limit
        return cut

    @property
    def can_approximate(self) -> bool:
        return has_fast_bfloat16(self._model.device)

    def approximate(self, sentences: Sequence[str]) -> np.ndarray:
        """`encode` in bfloat16. Its vectors have a cosine of about 0.9999 with the true ones."""
        return embed(self._in_bfloat16, self._texts(sentences), self._prompt)

    @cached_property
    def _in_bfloat16(self) -> Any:
        return copy.deepcopy(self._model).to(torch.bfloat16)

    def _texts(self, sentences: Sequence[str]) -> list[str]:
        return [self._opening + sentence or " " for sentence in sentences]  # GPT-2 makes no token of an empty string


class Pretrained(PretrainedKind):
    title, settings = "pretrained encoder", HubEncoderSettings
    own_keys = frozenset({"pooling", "layer", "prefix", "prompt_name"})
    requirements, can_fine_tune = ("sentence-transformers",), True

    def identify(self, name: str, vectors: Vectors | None) -> Identity:
        """A folder is known by its content, and anything else is taken for a hub name."""
        if not (folder := Location.parse(name)).is_folder():
            return {"hub": name.removeprefix("sentence-transformers/")}
        return {file: (folder / file).sha256() for file in model_files(folder)}

    def recognises(self, name: str, identity: Identity) -> bool:
        return True

    def copy_in(self, settings: Settings, identity: Identity, folder: Location) -> None:
        hub_settings = settings.of(HubEncoderSettings)
        model = _configured(hub_name_or_path(settings.encoder.name), hub_settings)
        prompt = _prompt(model, hub_settings.options)
        with saving_to(folder / "model") as local:
            _save(model, local)
        width = embed(model, ["a"]).shape[1]  # a `HubEncoder` would copy the weights, which are only mapped so far
        save_part(folder, self.name, {"width": width, "prompt": prompt, "opening": ""})

    def cost(self, settings: Settings, sizes: Sizes) -> Cost | None:
        return sizes.pretrained.get(self.section)

    def load(self, part: Part, device: torch.device) -> Encoder:
        with (part.folder / "model").as_local_folder() as folder:
            model = _open(folder, str(device), local_files_only=True)
        return HubEncoder(model, part.config["prompt"], part.config["opening"])
