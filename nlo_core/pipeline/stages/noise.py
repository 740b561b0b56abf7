"""The stage `noise`: how much noise a decoder's generated vectors get, if it was trained at many noise radii."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from nlo_core.corpus.shards import sample_column, sample_texts, vector_matrix
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoders.denoising import shrinkage
from nlo_core.decoders.loading import load_decoder
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.metrics.bleu import bleu
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key
from nlo_core.storage.parts import Part, save_part

_LEVELS = 5
"""The number of noise radii at which BLEU is measured."""


class NoiseStage(StageKind):
    name = "noise"
    title = "Choose the noise"
    uses_pool = True
    part = "noise"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["decoder"]

    def key(self, spec: RunSpec) -> Key:
        return Key(spec.settings.decoder.in_effect(only={"keep_bleu"}))

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        own = stage.settings.decoder
        assert own.keep_bleu is not None
        levels = np.linspace(0, own.largest_noise, _LEVELS).tolist()
        scores = runner.map_with(partial(_NoisyReconstruction, stage), levels)
        noise = round(largest_keeping(levels, scores, own.keep_bleu), 2)
        kept = float(np.interp(noise, levels, scores))
        save_part(stage.part, "noise", {"noise": noise})
        notice = (
            f"samples get a noise of {noise:g}, which lowers validation BLEU from {scores[0]:.1f} to {kept:.1f} "
            "(decoder.noise sets another)"
        )
        return {"noise": noise, "bleu": kept, "levels": levels, "scores": scores, "notice": notice}

    def notice(self, stage: Stage) -> str | None:
        return super().notice(stage) if stage.settings.sampling.noise else None


def largest_keeping(levels: list[float], scores: list[float], share: float) -> float:
    """Where the scores, joined by straight lines, first fall below `share` of the first one; or else the last level."""
    floor = share * scores[0]
    for low, high, above, below in zip(levels, levels[1:], scores, scores[1:], strict=False):
        if below < floor:
            return low + (high - low) * (above - floor) / (above - below)
    return levels[-1]


class _NoisyReconstruction:
    """Greedy BLEU on validation sentences, when the decoder takes their vectors to have some amount of noise."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        earlier, count = stage.ancestors, stage.spec.decoder.valid_rows
        decoder = load_decoder(Part.open(earlier["decoder"].part), load_tokeniser(earlier["tokens"].part))
        self._writer = Writer(decoder.to(device))
        self._texts = sample_texts(earlier["corpus"].folder, "valid", count)
        vectors = vector_matrix(sample_column(earlier["vectors"].folder, "valid", "vector", count, seed=0))
        self._vectors = Transform.load(earlier["transform"].part)(torch.from_numpy(vectors))

    def __call__(self, noise: float) -> float:
        outputs = self._writer.write(self._vectors * shrinkage(noise), Strategy(), torch.Generator())
        return bleu(outputs, self._texts)
