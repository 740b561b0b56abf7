"""Reconstruction: held-out sentences are encoded and decoded again, and compared with what they were."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from nlo_core.corpus.shards import sample_column, sample_texts, vector_matrix
from nlo_core.encoders.kind import Encoder
from nlo_core.evaluation.context import EvaluationContext, shuffled
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.metrics.bleu import bleu
from nlo_core.metrics.moments import cosines
from nlo_core.networks.transform import Transform


@dataclass(frozen=True)
class HeldOut:
    texts: list[str]
    vectors: np.ndarray
    """The sentences' vectors, as the encoder gives them."""

    @classmethod
    def of(cls, run: TrainedRun, split: str, encoder: Encoder) -> Self:
        count = run.settings.evaluation.reconstructions
        texts = shuffled(sample_texts(run.shards_of(split), split, count))
        if run.encoder.can_encode:
            return cls(texts, encoder.encode(texts))
        stored = vector_matrix(sample_column(run.vectors, split, "vector", count, seed=0))
        return cls(texts, stored[shuffled(list(range(len(stored))))].astype(np.float32))

    def decode(self, run: TrainedRun, writer: Writer) -> list[str]:
        outlines = Transform.load(run.part("transform"))(torch.from_numpy(self.vectors))
        return writer.write(outlines, Strategy(), torch.Generator())

    def compare(self, outputs: list[str], encoder: Encoder | None) -> Summary:
        """BLEU, and the mean cosine to the outputs' own vectors if there is an encoder to call."""
        cosine = None if encoder is None else float(cosines(self.vectors, encoder.encode(outputs)).mean())
        return {"bleu": bleu(outputs, self.texts), "cosine": cosine}


def study_reconstruction(context: EvaluationContext) -> Summary:
    """Encode reference sentences, decode them greedily, and score the result.

    It hands back the sentences and their vectors, whose nearest training sentences are the control.
    """
    run, encoder = context.run, context.outlines.encoder
    held_out = HeldOut.of(run, "reference", encoder)
    outputs = held_out.decode(run, context.outlines.writer)
    shown = context.rows_to_show(held_out.texts)
    return held_out.compare(outputs, encoder if run.encoder.can_encode else None) | {
        "sentences": len(outputs),
        "examples": list(
            zip([held_out.texts[row] for row in shown], context.outputs_to_show(outputs, shown), strict=True)
        ),
        "held_out": held_out,
    }
