"""Running the probes on one encoder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from nlo_core.encoders import ENCODERS
from nlo_core.encoders.kind import HasWords
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import NloError
from nlo_core.evaluation.probes.analogies import Sections, score_analogies
from nlo_core.evaluation.probes.fine_tuning import FineTuning, probe_tuned, require_tunable
from nlo_core.evaluation.probes.glue_files import Dataset
from nlo_core.evaluation.probes.linear import probe_frozen
from nlo_core.events import Listener, Notice, Started
from nlo_core.settings.table import one_of
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part

Findings = dict[str, Any]


@dataclass(frozen=True)
class ProbedEncoder:
    name: str
    folder: Location
    """The folder of the encoder's part."""
    known: Findings = field(default_factory=dict)
    """What a sweep has measured."""


@dataclass(frozen=True)
class Probe:
    datasets: Sequence[Dataset]
    analogies: Sections | None
    tuning: FineTuning | None
    device: torch.device
    listener: Listener

    def __call__(self, probed: ProbedEncoder) -> Findings:
        findings: Findings = {"encoder": probed.name, **probed.known}
        if self.analogies:
            encoder = load_encoder(probed.folder, self.device)
            if isinstance(encoder, HasWords):
                findings["analogies"] = score_analogies(encoder.words, self.analogies)
            elif probed.known:
                self.listener(Notice(f"{probed.name} has no word vectors, so it is asked no analogies."))
            else:
                kinds = one_of(name for name, kind in ENCODERS.items() if kind.has_words)
                raise NloError(f"{probed.name} has no word vectors. Analogies are for {kinds}.")
        if self.datasets:
            findings["glue"] = self._tuned(probed, self.tuning) if self.tuning else self._frozen(probed)
        return findings

    def _frozen(self, probed: ProbedEncoder) -> Findings:
        encoder, measured = load_encoder(probed.folder, self.device), []
        for dataset in self.datasets:
            self.listener(Started(f"{dataset.task.name}, {probed.name}"))
            measured.append(probe_frozen(encoder, dataset, self.listener))
        rows, counts, seconds = zip(*measured, strict=True)
        speed = sum(counts) / sum(seconds)
        return {"method": "frozen", "sentences_a_second": speed, "rows": [row for own in rows for row in own]}

    def _tuned(self, probed: ProbedEncoder, tuning: FineTuning) -> Findings:
        part, rows = Part.open(probed.folder), []
        require_tunable(part)
        for dataset in self.datasets:
            self.listener(Started(f"{dataset.task.name}, {probed.name}"))
            rows += probe_tuned(part, dataset, tuning, self.device, self.listener)
        return {"method": "fine-tuned", "epochs": tuning.epochs, "learning_rate": tuning.learning_rate, "rows": rows}
