"""The priors' vectors, judged without the decoder."""

import torch
from torch import Tensor

from nlo_core.corpus.shards import sample_column, vector_matrix
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Summary
from nlo_core.generation.systems import prior_of
from nlo_core.metrics.intervals import wilson
from nlo_core.metrics.two_sample import HELD_OUT_ROWS, TRAINING_ROWS, classifier_accuracy
from nlo_core.networks.prior import VectorSource
from nlo_core.networks.transform import Transform


class VectorJudge:
    """Holds a run's real vectors, for testing any number of priors against them."""

    def __init__(self, run: TrainedRun) -> None:
        transform = Transform.load(run.part("transform"))

        def vectors(split: str, rows: int) -> Tensor:
            return transform.forward(
                torch.from_numpy(vector_matrix(sample_column(run.vectors, split, "vector", rows, seed=0)))
            )

        self._training, self.held_out = vectors("train", TRAINING_ROWS), vectors("valid", HELD_OUT_ROWS)

    @torch.no_grad()
    def accuracy(self, prior: VectorSource, seed: int) -> float:
        """How often a newly trained classifier tells the prior's vectors from those of the validation split."""
        generated = prior.sample(len(self._training) + len(self.held_out), torch.Generator().manual_seed(seed))
        return classifier_accuracy(self._training, self.held_out, generated.cpu())


def study_vectors(context: EvaluationContext) -> Summary:
    run, rows = context.run, []
    judge = VectorJudge(run)
    for name in [*run.settings.priors, "gaussian"]:
        accuracy = judge.accuracy(prior_of(run, name, context.device), context.seed)
        rows.append({"system": name, "accuracy": accuracy, "interval": wilson(accuracy, 2 * len(judge.held_out))})
    return {"held_out": len(judge.held_out), "rows": rows}
