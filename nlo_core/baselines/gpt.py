"""A pretrained GPT from the hub, fine-tuned on the corpus with its own tokeniser. It brings outside data."""

import tempfile
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.plain import LanguageModel, PlainLesson, PlainNetwork, shifted
from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import END, START, SubwordTokeniser, Tokeniser
from nlo_core.encoders.pretrained import require_hub
from nlo_core.errors import NloError
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location
from nlo_core.training.batching import Shards
from nlo_core.training.team import Draws


class GptNetwork(PlainNetwork):
    """It takes our ids: START, END, and then the model's own. Dropout stays off, so that workers agree."""

    def __init__(self, name: str, max_tokens: int) -> None:
        super().__init__()
        require_hub("The gpt baseline")
        from transformers import AutoModelForCausalLM, AutoTokenizer

        try:
            self._pieces: Any = AutoTokenizer.from_pretrained(name)
            self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        except Exception as error:  # the hub, transformers and safetensors each have errors of their own
            reason = str(error).strip().partition("\n")[0]
            raise NloError(f"Cannot load gpt.name {name!r} as a Hugging Face language model. ({reason})") from error
        if (end := self._pieces.eos_token_id) is None:
            raise NloError(f"gpt.name {name!r} has no token that ends a text. Choose a GPT-style model.")
        start = end if self._pieces.bos_token_id is None else self._pieces.bos_token_id
        self._max_tokens, self._ends = max_tokens, END + 1 + end
        self._positions = getattr(self.model.config, "max_position_embeddings", 2**20)
        self.native = nn.Buffer(torch.tensor([start, end, *range(len(self._pieces))]), persistent=False)

    @property
    def max_tokens(self) -> int:
        return self._max_tokens

    def tokeniser(self) -> Tokeniser:
        pieces = type(self._pieces.backend_tokenizer).from_str(self._pieces.backend_tokenizer.to_str())
        pieces.no_padding()
        pieces.no_truncation()
        pieces.post_processor = None
        pieces.encode_special_tokens = True  # a sentence that spells one out stays text
        return SubwordTokeniser(pieces)

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[Any, Draws] | None = None) -> Tensor:
        if not len(tokens):  # the model fails on no rows, and this worker still owes every gradient
            return 0 * torch.stack([weights.sum() for weights in self.parameters()]).sum()
        states, head = self._read(shifted(tokens), 0, None), self.model.get_output_embeddings()
        features, targets = without_padding(lengths, states.transpose(0, 1), self.native[tokens].T)
        bias = head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias
        return linear_cross_entropy(features, head.weight, bias, targets)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """A state is the key-value cache, flattened from [B, T, layers, 2, heads, size]. It starts empty."""
        return nothing, nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        from transformers import DynamicCache

        cache = DynamicCache()
        if state.shape[1]:
            for number, pair in enumerate(state.view(len(state), -1, *self._cached).permute(2, 3, 0, 4, 1, 5)):
                cache.update(pair[0], pair[1], number)
        states = self._read(previous.unsqueeze(1), cache.get_seq_length(), cache)
        layers: Any = cache.layers
        new = torch.stack([torch.stack([layer.keys[:, :, -1], layer.values[:, :, -1]], 1) for layer in layers], 1)
        self._cached: torch.Size = new.shape[1:]
        head = self.model.get_output_embeddings()
        logits = F.linear(states[:, 0], head.weight, head.bias).index_select(1, self.native)
        logits[:, [START, self._ends]] = -torch.inf  # END stands for the model's own end
        return logits, torch.cat([state, new.flatten(1)], 1)

    def _read(self, tokens: Tensor, first: int, cache: Any) -> Tensor:
        places = torch.arange(first, first + tokens.shape[1], device=tokens.device).clamp(max=self._positions - 1)
        tokens = self.native[tokens]
        states: Tensor = self.model.base_model(
            tokens, position_ids=places.unsqueeze(0), cache=cache, use_cache=cache is not None
        ).last_hidden_state
        return states

    def save(self, folder: Location) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            self.model.save_pretrained(scratch)
            self._pieces.save_pretrained(scratch)
            Location.parse(scratch).copy_folder_to(folder / "model")
        save_part(folder, "gpt", {"max_tokens": self.max_tokens})

    @classmethod
    def load(cls, folder: Location, max_tokens: int) -> "GptNetwork":
        with (folder / "model").as_local_folder() as local:
            return cls(local, max_tokens)


def fetch_gpt(name: str, folder: Location) -> None:
    """Once, so that no worker needs the hub."""
    source = Location.parse(name)
    GptNetwork(source.path if source.is_folder() else name, 0).save(folder)


class GptLesson(PlainLesson):
    name = "gpt"

    def __init__(self, course: Course) -> None:
        assert course.weights is not None
        self._gpt = GptNetwork.load(course.weights, 2 * course.longest)  # its pieces may be shorter than the run's
        train, valid = (
            Shards(split, tokens=course.corpus, tokeniser=self._gpt.tokeniser()) for split in ("train", "valid")
        )
        super().__init__(self._gpt, replace(course, train=train, valid=valid))

    def save(self, folder: Location) -> None:
        self.restore_best()
        self._gpt.save(folder)


def open_gpt(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    network = GptNetwork.load(part.folder, part.config["max_tokens"]).requires_grad_(False).to(device)
    return LanguageModel(part.kind, network, network.tokeniser(), device)
