"""The baseline for pairs (Shen et al. 2018): an encoder of the given sentence and a decoder, trained together."""

from dataclasses import asdict

import torch
from torch import Tensor, nn

from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoding.network import Decoder, DecoderShape
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.encoders.gru import GruNetwork, GruShape
from nlo_core.errors import NloError
from nlo_core.events import Point
from nlo_core.parts import Part, save_part
from nlo_core.seeds import derive_seed
from nlo_core.steering import UNSTEERED, Controls, Steering
from nlo_core.storage import Location
from nlo_core.training.batching import Batch
from nlo_core.training.reconstruction import Reconstruction
from nlo_core.training.team import Draws, Team

_SENTENCES_AT_ONCE = 8192


class Reader(nn.Module):
    """From the given sentence's final states and the label, the decoder's vector."""

    def __init__(self, shape: GruShape, labels: list[str]) -> None:
        super().__init__()
        self.labels, self.encoder = labels, GruNetwork(shape)
        self.embedding = nn.Embedding(len(labels), shape.width)
        # A label changes how the sentence is used, and not only what is added to it.
        self.mixer = nn.Sequential(nn.Linear(2 * shape.width, shape.width), nn.Tanh()) if labels else None

    def forward(self, states: Tensor, labels: Tensor | None) -> Tensor:
        if self.mixer is None:
            return states
        mixed: Tensor = states + self.mixer(torch.cat([states, self.embedding(labels)], 1))
        return mixed


class Seq2seqLesson(Reconstruction):
    name = "seq2seq"

    def __init__(self, course: Course) -> None:
        settings, vocabulary, longest, team = course.settings, course.vocabulary, course.longest, course.team
        own = settings.seq2seq
        shape = GruShape(vocabulary, own.embedding, own.hidden // 2, True, None)
        self._reader = Reader(shape, list(course.train.labels.counts) if course.train.labels else [])
        decoder = Decoder(DecoderShape(vocabulary, shape.width, own.embedding, own.hidden, own.tied, longest))
        self._reader.encoder.embedding = decoder.embedding  # so that a word is copied more easily
        super().__init__(decoder, own.dropout, {"reader": self._reader}, settings, course.train, course.valid, team)

    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        assert batch.given is not None
        states = self._reader.encoder(team.share(batch.given.tokens), team.share(batch.given.lengths))
        vectors: Tensor = self._reader(states, team.share(batch.labels))
        return vectors

    def warning(self, point: Point) -> str | None:
        return None

    def save(self, folder: Location) -> None:
        self.restore_best()
        self._decoder.save(folder / "decoder")
        config = {"encoder": asdict(self._reader.encoder.shape), "labels": self._reader.labels}
        save_part(folder, self.name, config, self._reader)


class Seq2seq:
    def __init__(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> None:
        self._reader = part.restore(Reader(GruShape(**part.config["encoder"]), part.config["labels"])).to(device)
        self._writer = Writer(Decoder.load(part.folder / "decoder").to(device), tokeniser, device)
        self._tokeniser, self._device = tokeniser, device

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        controls = Controls(tuple(self._reader.labels), given=True)
        controls.check(steering, "seq2seq")
        if not steering.givens or (controls.labels and not steering.labels):
            raise NloError(f"The seq2seq baseline needs a given sentence{' and a label' * bool(controls.labels)}.")
        encode = self._reader.encoder.encode
        condition = controls.condition(steering, lambda givens: torch.tensor(encode(self._tokeniser.encode(givens))))
        generator, lines = torch.Generator().manual_seed(derive_seed(seed, "tokens")), []
        for start in range(0, count, _SENTENCES_AT_ONCE):
            rows = condition.rows(start, min(_SENTENCES_AT_ONCE, count - start)).each(lambda x: x.to(self._device))
            lines += self._writer.write(self._reader(rows.given, rows.label), strategy, generator)
        return lines
