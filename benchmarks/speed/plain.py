"""The baselines: our own networks and losses, run as ordinary eager PyTorch."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import END, START
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderSettings
from nlo_core.networks.wgan_step import GanSettings

_PADDING = -100


def logits_after(
    decoder: GruDecoder, previous: Tensor, state: Tensor, vectors: Tensor, dropout: float = 0
) -> tuple[Tensor, Tensor]:
    """The stock GRU over `previous` [T, B], and the output layer at every position."""
    vectors = vectors * decoder.shape.vector_scale
    inputs = torch.cat([decoder.embedding(previous), vectors.expand(len(previous), -1, -1)], 2)
    states, state = decoder.gru(inputs, state)
    bag = 0 if decoder.direct is None else decoder.direct(vectors)
    features = decoder.readout(states) + bag * (1 if decoder.direct_gate is None else 1 + decoder.direct_gate(states))
    return F.linear(F.dropout(features, dropout), *decoder.output_layer), state


def loss(decoder: GruDecoder, vectors: Tensor, tokens: Tensor, lengths: Tensor, dropout: float = 0) -> Tensor:
    """The mean over the real tokens of a padded batch [B, T]."""
    previous = F.pad(tokens.T[:-1], (0, 0, 1, 0), value=START)
    logits, _ = logits_after(decoder, previous, _first_state(decoder, vectors), vectors, dropout)
    padding = torch.arange(tokens.shape[1], device=tokens.device)[:, None] >= lengths
    return F.cross_entropy(logits.flatten(0, 1), tokens.T.masked_fill(padding, _PADDING).flatten())


class DecoderTrainer:
    def __init__(self, decoder: GruDecoder, settings: GruDecoderSettings) -> None:
        self._decoder, self._settings = decoder, settings
        self._adam = torch.optim.AdamW(
            decoder.parameters(), settings.learning_rate, settings.betas, weight_decay=settings.weight_decay
        )

    def step(self, vectors: Tensor, tokens: Tensor, lengths: Tensor) -> None:
        noisy = vectors + self._settings.noise * torch.randn_like(vectors)
        self._adam.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=vectors.is_cuda):
            mean = loss(self._decoder, noisy, tokens, lengths, self._settings.dropout)
        mean.backward()
        nn.utils.clip_grad_norm_(self._decoder.parameters(), self._settings.clip or torch.inf)
        self._adam.step()


class GanTrainer:
    def __init__(self, generator: nn.Module, critic: nn.Module, settings: GanSettings) -> None:
        self.generator, self.critic, self._settings = copy.deepcopy(generator), copy.deepcopy(critic), settings
        self._average = copy.deepcopy(generator).requires_grad_(False)
        self._generator_optimiser = torch.optim.Adam(
            self.generator.parameters(), settings.generator_learning_rate, settings.betas
        )
        self._critic_optimiser = torch.optim.Adam(
            self.critic.parameters(), settings.critic_learning_rate, settings.betas
        )

    def step(self, real: Tensor, noise: Tensor, mix: Tensor) -> None:
        """Each is [rows, turns, ...]. `noise` has one more turn, for the generator."""
        for turn in range(real.shape[1]):
            with torch.no_grad():
                fake = self.generator(noise[:, turn])
            between = torch.lerp(fake, real[:, turn], mix[:, turn]).requires_grad_()
            (slope,) = torch.autograd.grad(self.critic(between).sum(), between, create_graph=True)
            penalty = (slope.norm(dim=1) - 1).square().mean()
            self._critic_optimiser.zero_grad()
            (self.critic(fake).mean() - self.critic(real[:, turn]).mean() + self._settings.penalty * penalty).backward()
            self._critic_optimiser.step()
        self._generator_optimiser.zero_grad()
        (-self.critic(self.generator(noise[:, -1])).mean()).backward(inputs=list(self.generator.parameters()))
        self._generator_optimiser.step()
        for kept, current in zip(self._average.parameters(), self.generator.parameters(), strict=True):
            kept.lerp_(current.detach(), 1 - self._settings.average)


@torch.inference_mode()
def sample(decoder: GruDecoder, vectors: Tensor) -> list[list[int]]:
    """At T=1, until every row of the batch has ended."""
    state, previous = _first_state(decoder, vectors), torch.full((len(vectors),), START, device=vectors.device)
    ended, drawn = torch.zeros_like(previous, dtype=torch.bool), []
    for _ in range(decoder.max_tokens):
        logits, state = logits_after(decoder, previous[None], state, vectors)
        previous = torch.multinomial(_allowed(logits[0]).softmax(1), 1)[:, 0]
        ended |= previous == END
        drawn.append(previous.masked_fill(ended, END))
        if ended.all():
            break
    return [[token for token in row if token != END] for row in torch.stack(drawn, 1).tolist()]


@torch.inference_mode()
def beam_search(decoder: GruDecoder, vector: Tensor, width: int) -> list[int]:
    """One sentence, with its hypotheses in a batch, and the product's rule for stopping."""
    state, scores = _first_state(decoder, vector[None]), vector.new_zeros(1)
    prefixes, best, best_score = [[START]], None, -torch.inf
    for _ in range(decoder.max_tokens):
        previous = torch.tensor([[prefix[-1] for prefix in prefixes]], device=vector.device)
        logits, state = logits_after(decoder, previous, state, vector.expand(len(prefixes), -1))
        top, flat = (_allowed(logits[0]).log_softmax(1) + scores[:, None]).flatten().topk(width)
        going = []
        for score, index in zip(top.tolist(), flat.tolist(), strict=True):
            parent, token = divmod(index, logits.shape[2])
            if token != END:
                going.append((score, parent, [*prefixes[parent], token]))
            elif score > best_score:
                best, best_score = prefixes[parent], score
        if not going or going[0][0] <= best_score:
            break
        scores, prefixes = vector.new_tensor([score for score, _, _ in going]), [prefix for _, _, prefix in going]
        state = state[:, [parent for _, parent, _ in going]]
    return (best or prefixes[0])[1:]


def _first_state(decoder: GruDecoder, vectors: Tensor) -> Tensor:
    state: Tensor = decoder.first_state(vectors * decoder.shape.vector_scale)
    return state[None]


def _allowed(logits: Tensor) -> Tensor:
    logits[:, START] = -torch.inf
    return logits
