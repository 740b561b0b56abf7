"""A decoder that corrects a guess, after vec2text (Morris et al. 2023). Search by re-encoding calls it in rounds.

It is a small network over the frozen decoder. It sees the target vector, a guess, and that guess's own vector. It aims
the decoder past the target by what the guess lacks, and scores each of the guess's tokens as the next one to copy.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import END
from nlo_core.decoders.loading import load_decoder
from nlo_core.events import Point
from nlo_core.networks.decoder import Decoder, State, previous_tokens, zero_loss
from nlo_core.networks.lexical import Lexical
from nlo_core.networks.transform import Transform
from nlo_core.settings.fields import ModernOptimisation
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
_OFFSETS = ((0, 0), (1, 1), (2, 2), (3, 3), (1, 0), (0, 1), (2, 1), (1, 2), (0, 2), (2, 0))
"""Steps back in the sentence and in the guess at which the two are compared. Unequal ones bridge an edit."""
_FEATURES = len(_OFFSETS) + 11


class CorrectorSettings(ModernOptimisation):
    section = "corrector"
    enabled: bool = False


class CorrectionHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.aim = nn.Linear(width, width, bias=False)
        self.gains = nn.Sequential(nn.Linear(1, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 3))
        self.copying = nn.Sequential(
            nn.Linear(_FEATURES, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, 1)
        )
        for name in ("aim.weight", "gains.2.weight", "gains.2.bias"):
            nn.init.zeros_(self.get_parameter(name))


class Corrector(Decoder):
    """In place of vectors it takes the rows that `pack` makes."""

    kind = "corrector"

    def __init__(self, decoder: Lexical) -> None:
        super().__init__(decoder.tokeniser, decoder.max_tokens)
        self._width = decoder.token_vectors.shape[1]
        self.decoder, self.head = decoder, CorrectionHead(self._width)

    def pack(self, targets: Tensor, guessed: Tensor, guesses: Sequence[str]) -> Tensor:
        """A row holds a target vector, its guess's vector, and the guess's token ids, padded with END."""
        ids = [torch.tensor(each) for each in self.tokeniser.encode(guesses)]
        return torch.cat([targets, guessed, nn.utils.rnn.pad_sequence(ids, True, END).to(targets)], 1)

    def start(self, vectors: Tensor) -> State:
        aimed, *context = self._context(vectors)
        return self.decoder.start(aimed), context[0][:, :0], *context

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        own, said, *context = state
        logits, own = self.decoder.step(previous, own)
        said = torch.cat([said, previous.unsqueeze(1)], 1)
        return self._corrected(logits.unsqueeze(1), said, *context)[:, 0], (own, said, *context)

    def select(self, state: State, rows: Tensor) -> State:
        return self.decoder.select(state[0], rows), *(part[rows] for part in state[1:])

    def logits(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        aimed, *context = self._context(vectors)
        logits = self.decoder.logits(aimed, tokens).transpose(0, 1)
        return self._corrected(logits, previous_tokens(tokens), *context).transpose(0, 1)

    def _context(self, rows: Tensor) -> tuple[Tensor, ...]:
        """The decoder's vector, the guess, what is known of each of its tokens, and a bias and a scale for logits."""
        targets, guessed, guess = (
            rows[:, : self._width],
            rows[:, self._width : 2 * self._width],
            rows[:, 2 * self._width :],
        )
        guess, gap = guess.long(), targets - guessed
        size = (gap.square().mean(1, keepdim=True) + 1e-4).sqrt()
        aim, lack, sharpness = self.head.gains(size.log()).split(1, 1)
        lacking = gap / size @ self.decoder.token_vectors.T
        own = lacking.gather(1, guess) / 3
        wanted = (F.embedding(guess, self.decoder.token_vectors) * targets.unsqueeze(1)).sum(2) / 3
        known = [own, F.pad(own[:, :-1], (1, 0)), wanted, size.log().expand_as(own), (guess == END).to(own)]
        aimed = targets + (0.3 + aim) * gap + 0.1 * self.head.aim(gap)
        return aimed, guess, torch.stack(known, 2), lack * lacking, sharpness.exp()

    def _corrected(
        self, logits: Tensor, said: Tensor, guess: Tensor, known: Tensor, bias: Tensor, scale: Tensor
    ) -> Tensor:
        """`logits` [B, T, V] are for the last T of the positions in `said`, which starts with START."""
        steps, places = said.shape[1], guess.shape[1]
        logits = torch.addcmul(bias.unsqueeze(1), logits, scale.unsqueeze(1))
        aligned = F.pad(said.unsqueeze(2) == previous_tokens(guess).unsqueeze(1), (3, 0, 3, 0))
        pairs = [aligned[:, 3 - back : 3 - back + steps, 3 - left : 3 - left + places] for back, left in _OFFSETS]
        used = (said.unsqueeze(2) == guess.unsqueeze(1)).cumsum(1)
        earlier = (guess.unsqueeze(2) == guess.unsqueeze(1)).tril(-1).sum(2).unsqueeze(1)
        lag = torch.arange(steps, device=said.device).unsqueeze(1) - torch.arange(places, device=said.device)
        pairs += [
            used > earlier,
            used < earlier,
            used > 0,
            (lag / 4).tanh().expand_as(used),
            (lag == 0).expand_as(used),
        ]
        index = guess.unsqueeze(1).expand(-1, logits.shape[1], -1)
        with torch.no_grad():
            behind = (logits.gather(2, index) - logits.amax(2, keepdim=True)).clamp(min=-20) / 5
        features = torch.stack([*(each[:, -logits.shape[1] :].to(behind) for each in pairs), behind], 3)
        features = torch.cat([features, known.unsqueeze(1).expand(-1, logits.shape[1], -1, -1)], 3)
        real = (previous_tokens(guess) != END).unsqueeze(1)
        return logits.scatter_add_(2, index, 3 * self.head.copying(features).squeeze(3) * real)

    @classmethod
    def load(cls, part: Part, decoder: Decoder) -> Self:
        assert isinstance(decoder, Lexical)
        corrector = cls(decoder)
        part.restore(corrector.head)
        return corrector.to(decoder.device)


class Correcting(Likelihood):
    """In the augmentation, each sentence is paired with a near one, which stands for a guess at it."""

    valid_rows = 512

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        decoder, folder = load_decoder(Part.open(data.part("decoder")), data.tokeniser), data.folders["augmentation"]
        assert isinstance(decoder, Lexical)
        self._corrector = Corrector(decoder).to(workers.device)
        self._transform = Transform.load(data.part("transform")).to(workers.device)
        train, valid = (
            Shards(split, tokens=folder, vectors=folder, given="paired", tokeniser=decoder.tokeniser)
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
        save_part(folder, Corrector.kind, {}, self._corrector.head, version=3)


class CorrectorKind(Component):
    title, settings = "corrector", CorrectorSettings

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return Correcting(settings, data, workers)
