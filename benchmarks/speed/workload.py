"""What is timed: the `cpu` preset's networks on a corpus, trained until their sentences have its lengths."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoders.kind import Denoising
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderSettings
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.settings import change_settings, resolve_settings
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stages.components import training_data
from nlo_core.settings.flat import Flat
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.batching import Shards
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup

_BRIEFLY = {"encoder.steps": 300, "decoder.steps": 300, "gan.steps": 500}


@dataclass(frozen=True)
class Workload:
    files: Sequence[str]
    folder: Path
    """Keeps finished stages from one benchmark to the next."""
    device: torch.device

    @cached_property
    def builder(self) -> Builder:
        return Builder(LocalRunner(self.device), corpus=Corpus(Source(*self.files)))

    def plan_for(self, changes: Flat, preset: str = "cpu", cache: Path | None = None) -> Plan:
        settings, corpus = resolve_settings(preset, changes), Corpus(Source(*self.files))
        spec = RunSpec(settings, survey(corpus, settings.corpus), identify_pretrained(settings.encoder.name))
        return Plan(spec, Location.parse(cache or self.folder / "stages"))

    @cached_property
    def plan(self) -> Plan:
        return self._trained(self.plan_for(_BRIEFLY))

    def _trained(self, plan: Plan) -> Plan:
        self.builder.build(plan.training_stages())
        return plan

    def decoder(self) -> GruDecoder:
        return GruDecoder.load(Part.open(self.plan.decoder.part), load_tokeniser(self.plan.tokens.part)).to(self.device)


def splits(plan: Plan) -> list[Shards]:
    return [Shards(split, tokens=plan.tokens.folder, vectors=plan.vectors.folder) for split in ("train", "valid")]


def decoder_training(plan: Plan, workers: WorkerGroup, batches: int = 1) -> Objective:
    """A step takes so many of the preset's `batches`."""
    data = training_data(plan.decoder)
    decoder = GruDecoder.load(Part.open(plan.decoder.part), data.tokeniser).train().requires_grad_()
    decoder.dropout = plan.settings.of(GruDecoderSettings).dropout
    # The schedule must outlast any benchmark.
    changes = {"decoder.steps": 10**6, "decoder.batch_size": batches * plan.settings.decoder.batch_size}
    return Denoising(decoder, change_settings(plan.settings, changes), data, workers)
