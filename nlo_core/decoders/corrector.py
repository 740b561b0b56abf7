"""A decoder that corrects a guess, after vec2text (Morris et al. 2023). Search by re-encoding calls it in rounds.

It is a small network over the frozen decoder. It sees the target vector, a guess at its sentence, and the *residual*:
the target less the guess's own vector. It changes the decoder in three ways:

1. The decoder is given the target plus a share of the residual, and so aims past the target by what the guess lacks.
2. Its logits are rescaled, and each gains the dot product of its token's vector with the residual.
3. Each token of the guess gets a score for being the next one to copy.

In shapes, B is the batch, T the steps of the sentence being written, G the tokens of the guess and V the vocabulary.
The constants below are part of a stored corrector's function, so changing one needs a new kind of part.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import END
from nlo_core.decoders.loading import load_decoder
from nlo_core.events import Point
from nlo_core.networks.decoder import Decoder, State, previous_tokens, zero_loss
from nlo_core.networks.lexical import Lexical
from nlo_core.networks.transform import Transform
from nlo_core.settings.fields import Count, Optimisation, Positive
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.component import Component
from nlo_core.training.data import TrainingData
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup

_HIDDEN = 48
"""The width of the head's two small networks."""
_FIRST_OVERSHOOT = 0.3
"""The share of the residual that an untrained corrector adds to the target. Training learns a change to it."""
_MAP_GAIN = 0.1
"""Multiplies the learned linear map of the residual, so that this large matrix learns more slowly than the rest."""
_COPY_GAIN = 3
"""Multiplies the copying scores, so that outputs of about 1 can decide between tokens, in nats."""
_LEAST_VARIANCE = 1e-4
"""Added to the residual's mean square, so that the logarithm of its size is finite for an exact guess."""

# The copying network's inputs are divided by these, which brings each to a range of about 1.
_DOT_PRODUCT_SCALE = 3
_LAG_SCALE = 4
"""The scale, in tokens, of the distance between a place in the guess and the place being written."""
_LOGIT_GAP_SCALE = 5
"""The scale, in nats, of the gap between a token's logit and the likeliest token's."""
_LARGEST_LOGIT_GAP = 20
"""The largest such gap, in nats. A token that is further below the likeliest one is simply out of reach."""

_OFFSETS = ((0, 0), (1, 1), (2, 2), (3, 3), (1, 0), (0, 1), (2, 1), (1, 2), (0, 2), (2, 0))
"""Steps back in the sentence and in the guess at which the two are compared. Unequal ones bridge an edit."""
_LARGEST_OFFSET = max(map(max, _OFFSETS))
_USE_FEATURES = 3
_POSITION_FEATURES = 2
_LOGIT_FEATURES = 1
_TOKEN_FEATURES = 5
_FEATURES = len(_OFFSETS) + _USE_FEATURES + _POSITION_FEATURES + _LOGIT_FEATURES + _TOKEN_FEATURES
"""The copying network's inputs for one step and one token of the guess. `_corrected` joins them in this order."""


class CorrectorSettings(Optimisation):
    section = "corrector"

    enabled: bool = False
    epochs: Positive = 1
    min_steps: Count = 1
    max_steps: Count | None = 500
    batch_size: Count = 32
    learning_rate: Positive = 0.01
    warmup_steps: Annotated[int, Field(ge=0)] = 20


class CorrectionHead(nn.Module):
    """The weights that a corrector adds to its decoder. Untrained, it changes only the vector."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.aim = nn.Linear(width, width, bias=False)
        """A linear map of the residual, which is added to the target. Stored weights know it by this name."""
        self.gains = nn.Sequential(nn.Linear(1, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 3))
        """Maps the residual's log size to the overshoot, the residual's weight in the logits, and their log scale."""
        self.copying = nn.Sequential(
            nn.Linear(_FEATURES, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1)
        )
        for name in ("aim.weight", "gains.2.weight", "gains.2.bias"):
            nn.init.zeros_(self.get_parameter(name))


class _Correction(NamedTuple):
    """What is worked out once from a target and its guess, and used at every step."""

    guess: Tensor
    """[B, G] token ids, padded with END."""
    token_features: Tensor
    """What is known of each token of the guess: [B, G, _TOKEN_FEATURES]."""
    logit_bias: Tensor
    """What the residual adds to each token's logit: [B, V]."""
    logit_scale: Tensor
    """[B, 1]: the inverse of a temperature."""


class Corrector(Decoder):
    """A decoder that rewrites a guess so that its vector comes closer to a target.

    In place of vectors it takes the rows that `pack` makes.

    Its state is the decoder's, the tokens written so far, and a `_Correction`.
    """

    kind = "corrector"

    def __init__(self, decoder: Lexical) -> None:
        super().__init__(decoder.tokeniser, decoder.max_tokens)
        self._width = decoder.token_vectors.shape[1]
        self.decoder = decoder
        self.head = CorrectionHead(self._width)

    def pack(self, targets: Tensor, guess_vectors: Tensor, guesses: Sequence[str]) -> Tensor:
        """[B, 2 width + G]. A row holds a target vector, its guess's vector, and the guess's padded token ids."""
        ids = [torch.tensor(each) for each in self.tokeniser.encode(guesses)]
        return torch.cat([targets, guess_vectors, nn.utils.rnn.pad_sequence(ids, True, END).to(targets)], 1)

    def start(self, vectors: Tensor) -> State:
        overshot, correction = self._unpack(vectors)
        nothing_written = correction.guess[:, :0]
        return self.decoder.start(overshot), nothing_written, correction

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        own, written, correction = state
        logits, own = self.decoder.step(previous, own)
        written = torch.cat([written, previous.unsqueeze(1)], 1)
        return self._corrected(logits.unsqueeze(1), written, correction)[:, 0], (own, written, correction)

    def select(self, state: State, rows: Tensor) -> State:
        own, written, correction = state
        return self.decoder.select(own, rows), written[rows], _Correction(*(part[rows] for part in correction))

    def logits(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        overshot, correction = self._unpack(vectors)
        logits = self.decoder.logits(overshot, tokens).transpose(0, 1)
        return self._corrected(logits, previous_tokens(tokens), correction).transpose(0, 1)

    def _unpack(self, rows: Tensor) -> tuple[Tensor, _Correction]:
        """The vector [B, width] that the decoder is given, and the correction to its logits."""
        width, token_vectors = self._width, self.decoder.token_vectors
        targets = rows[:, :width]
        residual = targets - rows[:, width : 2 * width]
        guess = rows[:, 2 * width :].long()
        size = (residual.square().mean(1, keepdim=True) + _LEAST_VARIANCE).sqrt()
        overshoot, residual_weight, log_scale = self.head.gains(size.log()).split(1, 1)

        lacking = residual / size @ token_vectors.T  # [B, V]: positive where the guess needs more of a token
        in_residual = lacking.gather(1, guess) / _DOT_PRODUCT_SCALE
        in_target = (F.embedding(guess, token_vectors) * targets.unsqueeze(1)).sum(2) / _DOT_PRODUCT_SCALE
        token_features = [
            in_residual,
            F.pad(in_residual[:, :-1], (1, 0)),  # the same, for the token before
            in_target,
            size.log().expand_as(in_residual),
            (guess == END).to(in_residual),
        ]
        overshot = targets + (_FIRST_OVERSHOOT + overshoot) * residual + _MAP_GAIN * self.head.aim(residual)
        return overshot, _Correction(guess, torch.stack(token_features, 2), residual_weight * lacking, log_scale.exp())

    def _corrected(self, logits: Tensor, written: Tensor, correction: _Correction) -> Tensor:
        """The corrected `logits` [B, T, V], which are for the last T positions of `written`. That starts with START."""
        guess = correction.guess
        steps, places, wanted = written.shape[1], guess.shape[1], logits.shape[1]
        logits = torch.addcmul(correction.logit_bias.unsqueeze(1), logits, correction.logit_scale.unsqueeze(1))

        # Whether the tokens just written are those that come before this one in the guess.
        pad = _LARGEST_OFFSET
        aligned = F.pad(written.unsqueeze(2) == previous_tokens(guess).unsqueeze(1), (pad, 0, pad, 0))
        matches = [aligned[:, pad - back :, pad - left :][:, :steps, :places] for back, left in _OFFSETS]
        # How often this token has been written, against how often the guess has it earlier.
        used = (written.unsqueeze(2) == guess.unsqueeze(1)).cumsum(1)
        earlier = (guess.unsqueeze(2) == guess.unsqueeze(1)).tril(-1).sum(2).unsqueeze(1)
        uses = [used > earlier, used < earlier, used > 0]
        # How far this step is from the token's place in the guess.
        lag = torch.arange(steps, device=written.device).unsqueeze(1) - torch.arange(places, device=written.device)
        positions = [(lag / _LAG_SCALE).tanh().expand_as(used), (lag == 0).expand_as(used)]
        # How far this token's logit is below the likeliest.
        index = guess.unsqueeze(1).expand(-1, wanted, -1)
        with torch.no_grad():
            gap = logits.gather(2, index) - logits.amax(2, keepdim=True)
            gap = gap.clamp(min=-_LARGEST_LOGIT_GAP) / _LOGIT_GAP_SCALE

        features = torch.stack([*(each[:, -wanted:].to(gap) for each in matches + uses + positions), gap], 3)
        features = torch.cat([features, correction.token_features.unsqueeze(1).expand(-1, wanted, -1, -1)], 3)
        not_padding = (previous_tokens(guess) != END).unsqueeze(1)
        return logits.scatter_add_(2, index, _COPY_GAIN * self.head.copying(features).squeeze(3) * not_padding)

    @classmethod
    def load(cls, part: Part, decoder: Decoder) -> Self:
        assert isinstance(decoder, Lexical)
        corrector = cls(decoder)
        part.restore(corrector.head)
        return corrector.to(decoder.device)


class Correcting(Likelihood):
    """Trains the corrector on the augmentation, where each sentence has a near one that stands for a guess at it."""

    valid_rows = 512

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        decoder, folder = load_decoder(Part.open(data.part("decoder")), data.tokeniser), data.folders["augmentation"]
        assert isinstance(decoder, Lexical)
        self._corrector = Corrector(decoder).to(workers.device)
        self._transform = Transform.load(data.part("transform")).to(workers.device)
        train, valid = (
            Shards(split, tokens=folder, vectors=folder, pairs="paired", tokeniser=decoder.tokeniser)
            for split in ("train", "valid")
        )
        own = settings.of(CorrectorSettings)
        super().__init__({"corrector": self._corrector.head}, own, settings.seed, (train, valid), workers)

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        assert batch.given is not None
        if not len(tokens := workers.scatter(batch.tokens)):
            return zero_loss(self._corrector)
        vectors = [self._transform(workers.to_device(side.vectors)) for side in (batch, batch.given)]
        rows = torch.cat([*vectors, workers.scatter(batch.given.tokens).float()], 1)
        return self._corrector.loss(rows, tokens, workers.local_rows(batch.lengths))

    def measure(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Point:
        return {"valid_loss": self.loss(batch, workers, draws).item()}

    def write(self, folder: Location) -> None:
        save_part(folder, Corrector.kind, {}, self._corrector.head)


class CorrectorKind(Component):
    title, settings = "corrector", CorrectorSettings

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return Correcting(settings, data, workers)
