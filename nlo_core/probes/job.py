"""Probing a model's encoder, or each encoder of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from nlo_core.encoders import HasWords, load_encoder
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice, Started
from nlo_core.model_folder import ModelFolder
from nlo_core.parts import Part
from nlo_core.probes.analogies import Sections, score_analogies
from nlo_core.probes.fine_tuning import FineTuning, probe_tuned, require_tunable
from nlo_core.probes.glue_files import Dataset
from nlo_core.probes.linear import probe_frozen
from nlo_core.run_folder import RunFolder
from nlo_core.storage import Location
from nlo_core.sweeps import ranking
from nlo_core.sweeps.journal import Journal

Findings = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    name: str
    folder: Location
    """Of the encoder's part."""
    known: Findings = field(default_factory=dict)
    """What a sweep has measured."""


def own_encoder(run: Location) -> Subject:
    folder = ModelFolder.open(run).part("encoder")
    named = (run / "run.json").is_file() and RunFolder(run).record().survey
    return Subject(RunFolder(run).plan({}).settings.encoder.name if named else Part.open(folder).kind, folder)


def swept_encoders(run: Location) -> list[Subject]:
    """Each with the scores of its best trial, in the leaderboard's order."""
    folder = RunFolder(run)
    if (journal := Journal.read(folder.sweep / "journal.json")) is None:
        raise NloError(f"--every-encoder is for a sweep, and {run} holds none. Try `nlo sweep --space encoder`.")
    start, found = folder.plan({}), dict[str, Subject]()
    for trial in filter(lambda trial: trial.rungs, ranking.ranked(journal)):
        plan = start.with_changes(trial.settings)
        if not plan.encoder.intact():
            raise NloError(f"{plan.encoder.folder} is gone. Repeat the `nlo sweep` command to make it again.")
        section = f"{plan.settings.encoder.name}."
        own = {key: value for key, value in trial.settings.items() if key.startswith(("encoder.", section))}
        name = " ".join([str(own.pop("encoder.name", section[:-1])), *(f"{key}={value}" for key, value in own.items())])
        known = {"trial": trial.number, "width": plan.encoder.summary()["width"], "bleu": journal.bleu_of(trial)}
        known |= {"rppl": trial.rungs[-1].rppl, "fppl": trial.rungs[-1].fppl}
        found.setdefault(plan.encoder.key, Subject(name, plan.encoder.part, known))
    if not found:
        raise NloError(f"No trial of the sweep in {run} has been scored yet.")
    return list(found.values())


@dataclass(frozen=True)
class Probe:
    datasets: Sequence[Dataset]
    analogies: Sections | None
    tuning: FineTuning | None
    device: torch.device
    listener: Listener

    def __call__(self, subject: Subject) -> Findings:
        findings: Findings = {"encoder": subject.name, **subject.known}
        if self.analogies:
            encoder = load_encoder(subject.folder, self.device)
            if isinstance(encoder, HasWords):
                findings["analogies"] = score_analogies(encoder.words, self.analogies)
            elif subject.known:
                self.listener(Notice(f"{subject.name} has no word vectors, so it is asked no analogies."))
            else:
                raise NloError(f"{subject.name} has no word vectors. Analogies are for lsa, word2vec, gru and elmo.")
        if self.datasets:
            findings["glue"] = self._tuned(subject, self.tuning) if self.tuning else self._frozen(subject)
        return findings

    def _frozen(self, subject: Subject) -> Findings:
        encoder, measured = load_encoder(subject.folder, self.device), []
        for dataset in self.datasets:
            self.listener(Started(f"{dataset.task.name}, {subject.name}"))
            measured.append(probe_frozen(encoder, dataset, self.listener))
        rows, counts, seconds = zip(*measured, strict=True)
        speed = sum(counts) / sum(seconds)
        return {"method": "frozen", "sentences_a_second": speed, "rows": [row for own in rows for row in own]}

    def _tuned(self, subject: Subject, tuning: FineTuning) -> Findings:
        part, rows = Part.open(subject.folder), []
        require_tunable(part)
        for dataset in self.datasets:
            self.listener(Started(f"{dataset.task.name}, {subject.name}"))
            rows += probe_tuned(part, dataset, tuning, self.device, self.listener)
        return {"method": "fine-tuned", "epochs": tuning.epochs, "learning_rate": tuning.learning_rate, "rows": rows}
