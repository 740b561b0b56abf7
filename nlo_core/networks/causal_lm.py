"""A causal language model from the Hugging Face hub as a decoder, with its own tokeniser."""

from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.testing import assert_close

from nlo_core.corpus.tokenisers import END, START, SubwordTokeniser
from nlo_core.errors import NloError
from nlo_core.kernels.cross_entropy import linear_cross_entropy, soft_capped, without_padding
from nlo_core.networks.decoder import Decoder, NeuralDecoder, State, previous_tokens, zero_loss
from nlo_core.networks.hub import loading, require_hub, saving_to
from nlo_core.storage.location import Location
from nlo_core.storage.parts import save_part
from nlo_core.training.workers import Draws

NEVER = -1e4
"""The logit of a token that is never written, where it has to be finite."""
_CLOSE: dict[str, Any] = {"atol": 0.02, "rtol": 0.002}
"""How far float32's rounding may move a logit."""


@dataclass(frozen=True)
class CausalLmShape:
    max_tokens: int
    _: KW_ONLY
    logit_scale: float = 1.0
    """What the model multiplies its output layer's result by, as Granite and Cohere do."""
    soft_cap: float | None = None
    """The bound that it then squashes the logits to, as Gemma 2 does."""


class CausalLm(NeuralDecoder):
    """A hub language model as a decoder.

    Its ids are START, END, and then the model's own. Dropout stays off, so that workers agree.
    """

    kind = "gpt"

    def __init__(self, name: str, shape: CausalLmShape, setting: str) -> None:
        """`name` is a hub name or a local folder, and `setting` says in messages where it came from."""
        require_hub(setting)
        from transformers import AutoModelForCausalLM, AutoTokenizer

        with loading(f"Cannot load {setting} {name!r} as a Hugging Face language model."):
            pieces: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, trust_remote_code=False)
        if (end := pieces.eos_token_id) is None:
            raise NloError(f"{setting} {name!r} has no token that ends a text. Choose a GPT-style model.")
        super().__init__(shape, SubwordTokeniser(plain_pieces(pieces)))
        self.model, self._pieces = model, pieces
        self.soft_cap = shape.soft_cap
        embedded = min(len(model.get_input_embeddings().weight), len(model.get_output_embeddings().weight))
        surplus = range(embedded, len(pieces))
        special = {token for token, added in pieces.added_tokens_decoder.items() if added.special}
        if not special.issuperset(surplus) or end in surplus or pieces.bos_token_id in surplus:
            raise NloError(
                f"{setting} {name!r} has {len(pieces):,} tokens in its tokeniser, and embeddings for only "
                f"{embedded:,}. Resize its embeddings, or choose another model."
            )
        self._positions = getattr(model.config, "max_position_embeddings", 2**20)
        # No text is encoded to a special token, so one that has no embedding can share the end's.
        own_ids = [end if token in surplus else token for token in range(len(pieces))]
        start = end if pieces.bos_token_id is None else pieces.bos_token_id
        self.native = nn.Buffer(torch.tensor([start, end, *own_ids]), persistent=False)
        """The model's id for each of ours."""
        self._unwritten = [START, *(END + 1 + token for token in (end, *surplus))]
        """The ids that are never written. END stands for the model's own end."""

    def match_library(self, failure: str) -> None:
        """Take the scale and the cap of the logits from the model's config, and check the result against the library.

        Raises `failure`, with the reason, unless reading at once and step by step both give the library's logits.
        """
        config = self.model.config.get_text_config()
        multiplier = getattr(config, "logit_scale", None) or getattr(config, "lm_head_multiplier", None) or 1
        self.soft_cap = getattr(config, "final_logit_softcapping", None)
        scale = multiplier / (getattr(config, "logits_scaling", None) or 1)
        self.shape = replace(self.shape, logit_scale=scale, soft_cap=self.soft_cap)
        with loading(failure), torch.no_grad():
            tokens = torch.tensor(self.tokeniser.encode(["It is a test of the model."]))
            tokens = torch.cat([tokens, tokens.flip(1)])
            vectors = torch.zeros(len(tokens), getattr(self.shape, "width", 0))
            whole = self.logits(vectors, tokens)
            assert_close(whole[0, 0], whole[0, 1], msg="it reads ahead", **_CLOSE)
            theirs = self.model(self.native[previous_tokens(tokens)]).logits.transpose(0, 1)[..., self.native]
            written = whole > NEVER / 2
            assert_close(whole[written], theirs[written], msg="it changes its logits in a way nlo lacks", **_CLOSE)
            stepped = Decoder.logits(self, vectors, tokens)
            assert_close(stepped, whole, msg="its steps differ from reading at once", **_CLOSE)

    @property
    def cache_bytes(self) -> int:
        first, second = self._first_cache_sizes
        return first + (second - first) * (self.max_tokens - 1)

    @cached_property
    def _first_cache_sizes(self) -> list[int]:
        """The cache's bytes after one token and after two. They are measured, as families keep different things."""
        cache, sizes = self._new_cache(), []
        for _ in range(2):
            with torch.no_grad():
                self._hidden_states(torch.full((1, 1), START, device=self.device), cache)
            sizes.append(_bytes_in([vars(layer) for layer in cache.layers]))
        return sizes

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        """The output layer's weight and bias, over the language model's own ids."""
        head = self.model.get_output_embeddings()
        return head.weight, head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias

    def predict(self, features: Tensor) -> Tensor:
        head = self.model.get_output_embeddings()
        logits = soft_capped(F.linear(features, head.weight, head.bias), self.soft_cap).index_select(-1, self.native)
        logits[..., self._unwritten] = -torch.inf
        return logits

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        return self._hidden_states(previous_tokens(tokens), None).transpose(0, 1)

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        if not len(tokens):
            return zero_loss(self)
        features, targets = without_padding(lengths, self.read(vectors, tokens), self.native[tokens].T)
        return self.cross_entropy(features, targets, draws)

    def cross_entropy(
        self, features: Tensor, targets: Tensor, draws: Draws | None, frozen: Tensor | None = None
    ) -> Tensor:
        weight, bias = self.output_layer
        if self.soft_cap is None:
            return linear_cross_entropy(features, weight, bias, targets, frozen)
        products = F.linear(features, weight if frozen is None else torch.cat([weight, frozen], 1))
        return F.cross_entropy(soft_capped(products, self.soft_cap) + bias, targets, reduction="sum")

    def start(self, vectors: Tensor) -> State:
        return self._new_cache()

    def _new_cache(self) -> Any:
        """The library's key-value cache. The config tells it which layers keep a convolution's state or a window."""
        from transformers import DynamicCache

        return DynamicCache(config=self.model.config)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        return self._hidden_states(previous.unsqueeze(1), state)[:, 0], state

    def select(self, state: State, rows: Tensor) -> State:
        state.reorder_cache(rows)
        return state

    def _hidden_states(self, tokens: Tensor, cache: Any) -> Tensor:
        """[B, T, hidden]: the last layer's states. They carry the logits' scale, which the output layer passes on."""
        first = 0 if cache is None else cache.get_seq_length()
        places = torch.arange(first, first + tokens.shape[1], device=tokens.device).clamp(max=self._positions - 1)
        states: Tensor = self.model.base_model(
            self.native[tokens], position_ids=places.unsqueeze(0), cache=cache, use_cache=cache is not None
        ).last_hidden_state
        return states if self.shape.logit_scale == 1 else states * self.shape.logit_scale

    def save(self, folder: Location) -> None:
        with saving_to(folder / "model") as local:
            self.model.save_pretrained(local)
            self._pieces.save_pretrained(local)
        save_part(folder, self.kind, asdict(self.shape))

    @classmethod
    def load(cls, folder: Location, shape: CausalLmShape) -> Self:
        with (folder / "model").as_local_folder() as local:
            return cls(local, shape, "the stored model")


def _bytes_in(value: object) -> int:
    """The size of all the tensors in nested lists and dictionaries."""
    if isinstance(value, dict | list | tuple):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return value.nbytes if isinstance(value, Tensor) else 0


def plain_pieces(pieces: Any) -> Tokenizer:
    """The library's tokeniser, less its padding, truncation and special tokens."""
    plain = Tokenizer.from_str(pieces.backend_tokenizer.to_str())
    plain.no_padding()
    plain.no_truncation()
    plain.post_processor = None
    plain.encode_special_tokens = True  # a sentence that spells one out stays text
    return plain
