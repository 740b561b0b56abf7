"""The optimisers of a network that is fitted by maximum likelihood. One learning rate serves them all."""

from collections import defaultdict
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.kernels.products import has_fast_bfloat16
from nlo_core.settings.fields import Optimisation

_QUINTIC = 3.4445, -4.7750, 2.0315
"""The coefficients of Muon's Newton-Schulz iteration, which drive every singular value to about 1."""
_CPU_ITERATIONS, _GPU_ITERATIONS = 3, 5
"""On a CPU, five iterations are a fifth of a step's arithmetic, and three reach the same loss."""
_MOMENTUM = 0.95
_ADAMS_STEP = 0.2
"""The root mean square of a usual step of Adam's, at a learning rate of 1."""
_SPARSE_RATE = 3
"""Adagrad's rate, in multiples of Adam's. Most rows get only a few updates, each smaller than the one before."""


@runtime_checkable
class UsesMuon(Protocol):
    """A network, or a part of one, that may have Muon train some of its weights in place of AdamW."""

    def muon_matrices(self) -> list[nn.Parameter]: ...


def sparse_tables(networks: nn.Module) -> list[nn.Parameter]:
    """The embedding tables whose gradient has only the rows that a batch used."""
    return [each.weight for each in networks.modules() if isinstance(each, nn.Embedding) and each.sparse]  # type: ignore[misc]


def optimisers_for(networks: nn.Module, settings: Optimisation) -> list[Optimizer]:
    """AdamW, and then Muon and Adagrad if a network has matrices or sparse tables for them."""
    users = (module for module in networks.modules() if isinstance(module, UsesMuon))
    matrices, tables = [matrix for user in users for matrix in user.muon_matrices()], sparse_tables(networks)
    taken = {*matrices, *tables}
    others = [weights for weights in networks.parameters() if weights not in taken]
    optimisers: list[Optimizer] = [
        torch.optim.AdamW(
            others, betas=settings.betas, eps=settings.epsilon, weight_decay=settings.weight_decay, fused=True
        )
    ]
    if matrices:
        optimisers.append(Muon(matrices, {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}))
    if tables:
        optimisers.append(RowAdagrad(tables, {"lr": settings.learning_rate}))
    return optimisers


class Muon(Optimizer):
    """Nesterov momentum, orthogonalised (Jordan et al. 2024) and scaled to the size of Adam's steps (Liu et al. 2025).

    `torch.optim.Muon` computes the same, but always in bfloat16, which most CPUs are many times slower at.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        by_shape = defaultdict[torch.Size, list[tuple[Tensor, Tensor]]](list)
        for matrix in group["params"]:
            if "momentum_buffer" not in (state := self.state[matrix]):
                state["momentum_buffer"] = torch.zeros_like(matrix)
            momentum = state["momentum_buffer"].lerp_(matrix.grad, 1 - _MOMENTUM)
            direction = matrix.grad.lerp(momentum, _MOMENTUM)
            by_shape[matrix.shape].append(
                (matrix, direction.bfloat16() if has_fast_bfloat16(matrix.device) else direction)
            )
        for shape, pairs in by_shape.items():
            updates = orthogonalised(torch.stack([direction for _, direction in pairs]))
            for (matrix, _), update in zip(pairs, updates, strict=True):
                if group["weight_decay"]:
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * _ADAMS_STEP * max(shape) ** 0.5)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of `matrices` [N, rows, columns] with its singular vectors kept, and its singular values moved towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = _QUINTIC
    matrices = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_CPU_ITERATIONS if matrices.is_cpu else _GPU_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class RowAdagrad(Optimizer):
    """Adagrad for sparse gradients, with one sum of squares for each row. PyTorch's has one for each weight."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for table in group["params"]:
            if "sum" not in (state := self.state[table]):
                state["sum"] = table.new_zeros(len(table))
            gradient = table.grad.coalesce()
            rows, values = gradient.indices()[0], gradient.values()
            sums = state["sum"].index_add_(0, rows, values.square().mean(1))[rows]
            table.index_add_(0, rows, values * (sums + 1e-20).rsqrt()[:, None], alpha=-_SPARSE_RATE * group["lr"])
