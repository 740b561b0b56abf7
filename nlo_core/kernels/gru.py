"""Running an `nn.GRU` over padded sequences.

On a CPU, autograd's GRU spends much of its time on small products and copies at every step. This one takes
the weights' gradient in a single product, and projects a constant input once. A GPU has cuDNN's.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.kernels.products import operand_type


def run_gru(gru: nn.GRU, inputs: Tensor, state: Tensor | None = None, constant: Tensor | None = None) -> Tensor:
    """The states [T, B, H] over `inputs` [T, B, E], with `constant` [B, C] joined to the input of every step."""
    if state is None:
        state = inputs.new_zeros(inputs.shape[1], gru.hidden_size)
    return (_stock if inputs.is_cuda else _own)(gru, inputs, state, constant)


def _stock(gru: nn.GRU, inputs: Tensor, state: Tensor, constant: Tensor | None) -> Tensor:
    """Casts by hand: autocast may run cuDNN's GRU in float16, whose gradients underflow."""
    weights = list(gru.parameters())
    kind = operand_type(weights[0])
    block = torch.cat([weight.flatten() for weight in weights]).to(kind)  # cuDNN reads them from one block
    pieces = block.split([weight.numel() for weight in weights])
    views = [piece.view_as(weight) for piece, weight in zip(pieces, weights, strict=True)]
    if constant is not None:
        inputs = torch.cat([inputs, constant.expand(len(inputs), -1, -1)], dim=2)
    states, _ = torch.gru(
        inputs.to(kind),
        state.to(kind).unsqueeze(0).contiguous(),
        views,
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),  # cuDNN gives no gradient otherwise, even for the input
        bidirectional=False,
        batch_first=False,
    )
    return states.to(inputs.dtype)


def _own(gru: nn.GRU, inputs: Tensor, state: Tensor, constant: Tensor | None) -> Tensor:
    weights, size = dict(gru.named_parameters()), inputs.shape[2]
    offset: Tensor = weights["bias_ih_l0"]
    if constant is not None:
        offset = F.linear(constant, weights["weight_ih_l0"][:, size:], offset)
    gates = F.linear(inputs, weights["weight_ih_l0"][:, :size])
    return _Recurrence.apply(gates, offset, state, weights["weight_hh_l0"], weights["bias_hh_l0"])


class _Recurrence(torch.autograd.Function):
    """r, z = sigmoid(x + U h);  n = tanh(x_n + r (U h)_n);  h' = (1 - z) n + z h,  where x = gates + offset."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, offset: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, rows, hidden = len(gates), len(first), first.shape[1]
        states = gates.new_empty(steps + 1, rows, hidden)
        states[0] = first
        activations, recurrent = gates + offset, torch.empty_like(gates)
        transposed = weight.T.contiguous()
        for t in range(steps):
            torch.addmm(bias, states[t], transposed, out=recurrent[t])
            r, z, n = activations[t].split(hidden, 1)
            activations[t, :, : 2 * hidden].add_(recurrent[t, :, : 2 * hidden]).sigmoid_()
            n.addcmul_(r, recurrent[t, :, 2 * hidden :]).tanh_()
            torch.lerp(n, states[t], z, out=states[t + 1])
        ctx.save_for_backward(states, activations, recurrent, weight)
        ctx.offset_shape = offset.shape
        return states[1:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        states, activations, recurrent, weight = ctx.saved_tensors
        (d_states,), hidden = grads, states.shape[2]
        sigmoid_backward, tanh_backward = torch.ops.aten.sigmoid_backward, torch.ops.aten.tanh_backward
        d_recurrent, d_candidates = torch.empty_like(recurrent), torch.empty_like(d_states)
        d_state = torch.zeros_like(states[0])
        for t in reversed(range(len(d_states))):
            r, z, n = activations[t].split(hidden, 1)
            d_r, d_z, d_n = d_recurrent[t].split(hidden, 1)
            carried = d_state.add_(d_states[t]) * z
            sigmoid_backward((states[t] - n).mul_(d_state), z, grad_input=d_z)
            tanh_backward(d_state.sub_(carried), n, grad_input=d_candidates[t])
            sigmoid_backward(d_candidates[t] * recurrent[t, :, 2 * hidden :], r, grad_input=d_r)
            torch.mul(d_candidates[t], r, out=d_n)
            d_state = carried.addmm_(d_recurrent[t], weight)
        flat = d_recurrent.flatten(0, 1)
        d_weight, d_bias = flat.T @ states[:-1].flatten(0, 1), flat.sum(0)
        d_gates = d_recurrent  # the same for r and z; the input's share of n is outside the reset gate
        d_gates[:, :, 2 * hidden :] = d_candidates
        return d_gates, d_gates.sum_to_size(ctx.offset_shape), d_state, d_weight, d_bias
