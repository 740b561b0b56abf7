"""Local SGD, for workers whose link is too slow to exchange gradients at every step.

Each worker trains a replica of the network on its own rows. Every so many steps, the shared weights move along the
replicas' mean change, and all the replicas start again from them. Changes travel in bfloat16, and of a sparse table
only the rows that changed.
"""

import copy

import torch
from torch import nn

from nlo_core.training.optimisers import sparse_tables
from nlo_core.training.workers import WorkerGroup

_OUTER_RATE = 1.5
"""Multiplies the mean change, which is less noisy than one replica's. With two replicas of the GRU decoder on SNLI,
this reached a loss of 2.595, and a rate of 1 with Nesterov momentum of 0.5 reached 2.607."""


class SharedWeights(nn.Module):
    """The weights that the replicas last agreed on."""

    def __init__(self, replica: nn.Module, workers: WorkerGroup) -> None:
        super().__init__()
        self._own = [weights for weights in replica.parameters() if weights.requires_grad]
        self._sparse = set(sparse_tables(replica))
        self._workers = workers
        self.weights = nn.ParameterList(copy.deepcopy(weights).requires_grad_(False) for weights in self._own)

    @torch.no_grad()
    def average(self) -> None:
        """Move the shared weights by the replicas' changes, and set this worker's replica to them."""
        pairs, workers = list(zip(self.weights, self._own, strict=True)), self._workers
        dense = [(shared, own) for shared, own in pairs if own not in self._sparse]
        changes = workers.summed(torch.cat([(shared - own).flatten() for shared, own in dense]).bfloat16())
        for (shared, _), change in zip(dense, changes.split([own.numel() for _, own in dense]), strict=True):
            shared.sub_(change.view_as(shared), alpha=_OUTER_RATE / workers.size)
        for shared, own in pairs:
            if own in self._sparse:
                changed = (shared != own).any(1).nonzero().squeeze(1)
                rows, sums = workers.summed_rows(changed, (shared[changed] - own[changed]).bfloat16(), len(own))
                shared.index_add_(0, rows, sums.to(shared.dtype), alpha=-_OUTER_RATE / workers.size)
            own.copy_(shared)
