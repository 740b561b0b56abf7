"""What is timed: the `cpu` preset's networks on a corpus, trained until their sentences have its lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from nlo_core import presets
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.decoding.network import Decoder
from nlo_core.reading.source import Source
from nlo_core.stages.builder import Builder
from nlo_core.stages.plan import Plan, identify_pretrained
from nlo_core.stages.runner import LocalRunner
from nlo_core.storage import Location
from nlo_core.training.batching import Shards
from nlo_core.training.reconstruction import Decoding
from nlo_core.training.team import Team
from nlo_core.transform import Transform

_BRIEFLY = {"encoder.steps": 300, "decoder.steps": 300, "gan.steps": 500}


@dataclass(frozen=True)
class Subject:
    files: Sequence[str]
    folder: Path
    """Keeps finished stages from one benchmark to the next."""
    device: torch.device

    def builder(self, changes: presets.Flat, preset: str = "cpu", cache: Path | None = None) -> Builder:
        settings, corpus = presets.resolve(preset, changes), Corpus(Source(*self.files))
        surveyed, pretrained = survey(corpus, settings.corpus), identify_pretrained(settings.encoder.name)
        plan = Plan.of(settings, surveyed, pretrained, Location.parse(cache or self.folder / "stages"))
        return Builder(plan, LocalRunner(self.device), corpus=corpus)

    @cached_property
    def plan(self) -> Plan:
        builder = self.builder(_BRIEFLY)
        for stage in builder.plan.training_stages():
            builder.build(stage)
        return builder.plan

    def decoder(self) -> Decoder:
        return Decoder.load(self.plan.decoder.part).to(self.device)


def splits(plan: Plan) -> list[Shards]:
    return [Shards(split, tokens=plan.tokens.folder, vectors=plan.vectors.folder) for split in ("train", "valid")]


def decoder_training(plan: Plan, team: Team) -> Decoding:
    decoder = Decoder.load(plan.decoder.part).train().requires_grad_()
    train, valid = splits(plan)
    unending = presets.change(plan.settings, {"decoder.steps": 10**6})  # the schedule must outlast any benchmark
    return Decoding(decoder, Transform.load(plan.transform.part), unending, train, valid, team)
