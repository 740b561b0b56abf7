"""A causal language model from the Hugging Face hub or a folder, fine-tuned to take the vector at every layer.

Its token embeddings and output layer stay frozen, so the words that the corpus lacks keep their places, and can still
be written. LoRA's weights are merged when it is stored, so that loading it needs no `peft`.
"""

import importlib.util
import warnings
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import START, SubwordTokeniser, Tokeniser
from nlo_core.decoders.kind import DecoderKind
from nlo_core.errors import NloError
from nlo_core.kernels.cross_entropy import sampled_cross_entropy, soft_capped, without_padding
from nlo_core.kernels.products import mixed_precision
from nlo_core.networks.causal_lm import NEVER, CausalLm, CausalLmShape, plain_pieces
from nlo_core.networks.decoder import NeuralDecoder, State, previous_tokens, zero_loss
from nlo_core.networks.hub import hub_name_or_path, saving_to
from nlo_core.settings.fields import Count
from nlo_core.settings.key import Key
from nlo_core.settings.run import DecoderSettings, Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.component import MAX_THREADS
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.workers import Draws

_COMMON_TOKENS, _OTHER_TOKENS = 2000, 2000
"""About how many tokens a training step's softmax sees: drawn by their frequency, and drawn evenly."""


class PretrainedSettings(DecoderSettings):
    lora_rank: Count | None = None


@dataclass(frozen=True)
class PretrainedShape(CausalLmShape):
    width: int


class SpacedTokeniser(SubwordTokeniser):
    """A sentence's first word gets the same token as it would elsewhere."""

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return super().encode([f" {sentence}" for sentence in sentences])


class PretrainedDecoder(CausalLm):
    kind = "causal-lm"

    def __init__(self, name: str, shape: PretrainedShape, setting: str) -> None:
        super().__init__(name, shape, setting)
        self.tokeniser, config = SpacedTokeniser(plain_pieces(self._pieces)), self.model.config.get_text_config()
        stacks = (each for each in self.model.base_model.modules() if isinstance(each, nn.ModuleList))
        self._layers = list(next((each for each in stacks if len(each) == config.num_hidden_layers), []))
        if not self._layers:
            raise NloError(
                f"{setting} {name!r} has no stack of layers to give the vector to. Choose a GPT-style model."
            )
        self.projection = nn.Linear(shape.width, len(self._layers) * config.hidden_size, bias=False)
        nn.init.zeros_(self.projection.weight)
        weight, bias = (each.detach()[self.native] for each in super().output_layer)
        bias[[*self._unwritten, *(START + 2 + token for token in self._pieces.all_special_ids)]] = NEVER
        self.output_weight, self.output_bias = nn.Buffer(weight, persistent=False), nn.Buffer(bias, persistent=False)
        self.chances = nn.Buffer(torch.ones(len(bias)), persistent=False)
        """Each token's chance of being in a training step's softmax."""
        self.register_state_dict_post_hook(_leave_out_frozen)
        self.register_load_state_dict_post_hook(_allow_missing_frozen)
        self.frozen: set[str] = set()
        """The weights that checkpoints need not hold."""
        self._adapted: Any = None

    def prepare_to_train(self, lora_rank: int | None, counts: Tensor) -> None:
        """`counts` says how often the corpus has each token."""
        self.requires_grad_(True)
        for layer in (self.model.get_input_embeddings(), self.model.get_output_embeddings()):
            layer.requires_grad_(False)
        if lora_rank:
            from peft import LoraConfig, LoraModel

            config = LoraConfig(r=lora_rank, lora_alpha=2 * lora_rank, target_modules="all-linear")
            with warnings.catch_warnings(action="ignore"):  # of GPT-2's transposed weights, which it handles
                self._adapted = [LoraModel(self.model, config, "default")]  # in a list, so that it is no submodule
        weights = self.named_parameters(remove_duplicate=False)
        self.frozen = {name for name, weight in weights if not weight.requires_grad}
        by_frequency = counts.sqrt() / counts.sqrt().sum()
        self.chances.copy_((2 * _COMMON_TOKENS * by_frequency + _OTHER_TOKENS / len(counts)).clamp(max=1))

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.output_weight, self.output_bias

    def predict(self, features: Tensor) -> Tensor:
        if self.soft_cap is None:
            return NeuralDecoder.predict(self, features)
        return soft_capped(features @ self.output_weight.T, self.soft_cap) + self.output_bias

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        with ExitStack() as stack:
            if draws:
                stack.enter_context(mixed_precision(tokens.device))
            return self._conditioned(self._shifts(vectors), previous_tokens(tokens), None).float().transpose(0, 1)

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        return NeuralDecoder.loss(self, vectors, tokens, lengths, draws) if len(tokens) else zero_loss(self)

    def cross_entropy(
        self, features: Tensor, targets: Tensor, draws: Draws | None, frozen: Tensor | None = None
    ) -> Tensor:
        """The loss on the tokens.

        In training, over a sample of the vocabulary: the whole would cost as much as all of distilgpt2's layers.
        """
        if draws is None:
            return super().cross_entropy(features, targets, draws, frozen)
        weights = [self.output_weight] if frozen is None else [self.output_weight, frozen]
        scales = draws.common_dropout(1 - self.chances, len(self.chances))
        return sampled_cross_entropy(features, weights, self.output_bias, targets, scales, self.soft_cap)

    def start(self, vectors: Tensor) -> State:
        return super().start(vectors), self._shifts(vectors)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        return self._conditioned(state[1], previous.unsqueeze(1), state[0])[:, 0], state

    def select(self, state: State, rows: Tensor) -> State:
        return super().select(state[0], rows), state[1][rows]

    def _shifts(self, vectors: Tensor) -> Tensor:
        """[B, layers, 1, hidden]."""
        shifts: Tensor = self.projection(vectors * self.shape.width**-0.5)
        return shifts.unflatten(1, (len(self._layers), 1, -1))

    def _conditioned(self, shifts: Tensor, tokens: Tensor, cache: Any) -> Tensor:
        with self._shifted_by(shifts):
            return self._hidden_states(tokens, cache)

    def conditioned_on(self, vectors: Tensor) -> ExitStack:
        """Inside it, the library's own `model` is conditioned on `vectors`, however it is called."""
        return self._shifted_by(self._shifts(vectors))

    def _shifted_by(self, shifts: Tensor) -> ExitStack:
        hooks = ExitStack()
        for layer, shift in zip(self._layers, shifts.unbind(1), strict=True):
            hooks.enter_context(layer.register_forward_pre_hook(partial(_shifted, shift)))
        return hooks

    def merge(self) -> None:
        """Adds LoRA's weights into the model's own, which ends its training."""
        if self._adapted:
            self._adapted.pop().merge_and_unload()

    def save(self, folder: Location) -> None:
        self.merge()
        with saving_to(folder / "model") as local:
            self.model.save_pretrained(local)
            self._pieces.save_pretrained(local)
        save_part(folder, self.kind, asdict(self.shape), self.projection)


def _shifted(shift: Tensor, layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The shift is in units of the states' own size, which differs a hundredfold between layers and models."""
    states, *others = inputs
    return states + shift * states.detach().square().mean(-1, keepdim=True).sqrt(), *others


def _leave_out_frozen(decoder: PretrainedDecoder, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    for name in decoder.frozen:
        del state[prefix + name]


def _allow_missing_frozen(decoder: PretrainedDecoder, keys: Any) -> None:
    keys.missing_keys[:] = [key for key in keys.missing_keys if not key.endswith(tuple(decoder.frozen))]


def _open(folder: Location, shape: PretrainedShape) -> PretrainedDecoder:
    with (folder / "model").as_local_folder() as local:
        return PretrainedDecoder(local, shape, "the stored model")


class Pretrained(DecoderKind):
    settings, outside_data, requirements = PretrainedSettings, True, ("sentence-transformers",)
    valid_rows = 256

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        """The model enters by its content and not by its name, through the stage that fetches it."""
        return super().ignored(settings, survey) | {"name"}

    def useful_threads(self, settings: Settings) -> int:
        return MAX_THREADS

    def check(self, settings: Settings, survey: Survey) -> None:
        super().check(settings, survey)
        if settings.of(PretrainedSettings).lora_rank and not importlib.util.find_spec("peft"):
            raise NloError('decoder.lora_rank needs peft. In a checkout of nlo, run `pip install -e ".[hub]"`.')

    def cost(self, settings: Settings, sizes: Sizes) -> Cost | None:
        own, model = settings.of(PretrainedSettings), sizes.pretrained.get(self.section)
        if model is None:
            return None
        cost = Cost.of(own, sizes, model.kept)
        # Frozen weights need no gradient, which spares a third of the products, and no optimiser.
        frozen = replace(model.kept, weights=0, sparse_weights=model.kept.weights, products=model.kept.products * 2 / 3)
        return replace(cost, trained=frozen if own.lora_rank else cost.trained, bfloat16=True)

    def download_key(self, settings: Settings) -> Key:
        return Key({"decoder.name": settings.model_identity("decoder.name")})

    def download(self, settings: Settings, folder: Location) -> None:
        """Copy the language model into a stage's folder.

        It takes a step here, so that a model which cannot serve is refused before any work.
        """
        name = settings.decoder.name
        decoder = PretrainedDecoder(hub_name_or_path(name), PretrainedShape(0, 1), "--decoder")
        decoder.match_library(f"--decoder {name!r} cannot serve as a decoder. Choose a GPT-style model.")
        decoder.save(folder)
        decoder.tokeniser.save(folder / "tokeniser")

    def tokeniser(self, data: TrainingData) -> Tokeniser:
        return SpacedTokeniser.load(Part.open(data.part("decoder_weights") / "tokeniser"))

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        fetched = Part.open(data.part("decoder_weights"))
        shape = replace(PretrainedShape(**fetched.config), max_tokens=2 * data.longest, width=width)
        return _open(fetched.folder, shape)

    def prepare_to_train(self, network: NeuralDecoder, settings: Settings, data: TrainingData) -> None:
        assert isinstance(network, PretrainedDecoder)
        train = data.tokens("pooled", tokeniser=network.tokeniser)[0]
        (rows,) = train.sample(16_384, 2 * train.rows)
        (tokens,) = without_padding(rows.lengths, rows.tokens.T)
        network.max_tokens = int(rows.lengths.max()) + 1  # of its own, which may be shorter or longer than the run's
        network.shape = replace(network.shape, max_tokens=network.max_tokens)
        counts = tokens.bincount(minlength=network.tokeniser.size)
        network.prepare_to_train(settings.of(PretrainedSettings).lora_rank, counts)

    def load(self, part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
        decoder = _open(part.folder, PretrainedShape(**part.config))
        part.restore(decoder.projection)
        return decoder.requires_grad_(False)
