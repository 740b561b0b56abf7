"""A causal language model from the Hugging Face hub as a decoder, with its own tokeniser."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import END, START, SubwordTokeniser
from nlo_core.errors import NloError
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.networks.decoder import NeuralDecoder, State, previous_tokens, zero_loss
from nlo_core.networks.hub import loading, require_hub, saving_to
from nlo_core.storage.location import Location
from nlo_core.storage.parts import save_part
from nlo_core.training.workers import Draws


@dataclass(frozen=True)
class CausalLmShape:
    max_tokens: int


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
        self.model, self._pieces, self._own_end = model, pieces, END + 1 + end
        self._positions = getattr(model.config, "max_position_embeddings", 2**20)
        start = end if pieces.bos_token_id is None else pieces.bos_token_id
        self.native = nn.Buffer(torch.tensor([start, end, *range(len(pieces))]), persistent=False)
        """The model's id for each of ours."""

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        """The output layer's weight and bias, over the language model's own ids."""
        head = self.model.get_output_embeddings()
        return head.weight, head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias

    def predict(self, features: Tensor) -> Tensor:
        head = self.model.get_output_embeddings()
        logits = F.linear(features, head.weight, head.bias).index_select(-1, self.native)
        logits[..., [START, self._own_end]] = -torch.inf  # END stands for the model's own end
        return logits

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        return self._hidden_states(previous_tokens(tokens), None).transpose(0, 1)

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        if not len(tokens):
            return zero_loss(self)
        features, targets = without_padding(lengths, self.read(vectors, tokens), self.native[tokens].T)
        return linear_cross_entropy(features, *self.output_layer, targets)

    def start(self, vectors: Tensor) -> State:
        """The library's key-value cache."""
        from transformers import DynamicCache

        return DynamicCache()

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        return self._hidden_states(previous.unsqueeze(1), state)[:, 0], state

    def select(self, state: State, rows: Tensor) -> State:
        state.reorder_cache(rows)
        return state

    def _hidden_states(self, tokens: Tensor, cache: Any) -> Tensor:
        first = 0 if cache is None else cache.get_seq_length()
        places = torch.arange(first, first + tokens.shape[1], device=tokens.device).clamp(max=self._positions - 1)
        states: Tensor = self.model.base_model(
            self.native[tokens], position_ids=places.unsqueeze(0), cache=cache, use_cache=cache is not None
        ).last_hidden_state
        return states

    def save(self, folder: Location) -> None:
        with saving_to(folder / "model") as local:
            self.model.save_pretrained(local)
            self._pieces.save_pretrained(local)
        save_part(folder, self.kind, asdict(self.shape))

    @classmethod
    def load(cls, folder: Location, shape: CausalLmShape) -> Self:
        with (folder / "model").as_local_folder() as local:
            return cls(local, shape, "the stored model")


def plain_pieces(pieces: Any) -> Tokenizer:
    """The library's tokeniser, less its padding, truncation and special tokens."""
    plain = Tokenizer.from_str(pieces.backend_tokenizer.to_str())
    plain.no_padding()
    plain.no_truncation()
    plain.post_processor = None
    plain.encode_special_tokens = True  # a sentence that spells one out stays text
    return plain
