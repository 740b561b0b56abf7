"""The stages that decide how a trained decoder is sampled: with how much noise, and from which words."""

from functools import partial

import numpy as np
import torch

from nlo_core.corpus.shards import sample_column, sample_texts, training_sentences, vector_matrix
from nlo_core.decoders.denoising import shrinkage
from nlo_core.decoders.loading import decoder_kind
from nlo_core.generation.constraints import Constraints
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import open_decoder
from nlo_core.generation.writer import Writer
from nlo_core.metrics.bleu import bleu
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Runner
from nlo_core.storage.parts import save_part
from nlo_core.training.component import Summary

_LEVELS = 5


def build_constraints(plan: Plan) -> Summary:
    own = plan.settings.sampling
    sentences = training_sentences(plan.corpus.folder, 1_000_000) if own.real_words else []
    constraints = Constraints.fit(sentences, own.no_loops)
    constraints.save(plan.stages["constraints"].part)
    if own.real_words and not constraints.words:
        return {"notice": "most words of the corpus occur once, so samples are not held to them"}
    return {}


def build_noise(plan: Plan, runner: Runner) -> Summary:
    own, count = plan.settings.decoder, decoder_kind(plan.settings.decoder.name).valid_rows
    assert own.keep_bleu is not None
    levels = np.linspace(0, own.largest_noise, _LEVELS).tolist()
    scores = runner.map_with(partial(_NoisyReconstruction, plan, count), levels)
    noise = round(largest_keeping(levels, scores, own.keep_bleu), 2)
    kept = float(np.interp(noise, levels, scores))
    save_part(plan.stages["noise"].part, "noise", {"noise": noise}, version=3)
    notice = f"samples get a noise of {noise:g}, which lowers validation BLEU from {scores[0]:.1f} to {kept:.1f}"
    return {
        "noise": noise,
        "bleu": kept,
        "levels": levels,
        "scores": scores,
        "notice": f"{notice} (decoder.noise sets another)",
    }


def largest_keeping(levels: list[float], scores: list[float], share: float) -> float:
    """Where the scores, joined by straight lines, first fall below `share` of the first one; or else the last level."""
    floor = share * scores[0]
    for low, high, above, below in zip(levels, levels[1:], scores, scores[1:], strict=False):
        if below < floor:
            return low + (high - low) * (above - floor) / (above - below)
    return levels[-1]


class _NoisyReconstruction:
    """Greedy BLEU on validation sentences, when the decoder takes their vectors to have some amount of noise."""

    def __init__(self, plan: Plan, count: int, device: torch.device) -> None:
        self._writer = Writer(open_decoder(plan.trained_run(), device))
        self._texts = sample_texts(plan.corpus.folder, "valid", count)
        vectors = vector_matrix(sample_column(plan.vectors.folder, "valid", "vector", count, seed=0))
        self._vectors = Transform.load(plan.transform.part)(torch.from_numpy(vectors))

    def __call__(self, noise: float) -> float:
        outputs = self._writer.write(self._vectors * shrinkage(noise), Strategy(), torch.Generator())
        return bleu(outputs, self._texts)
