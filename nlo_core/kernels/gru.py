"""Running an `nn.GRU` over padded sequences.

On a CPU, autograd's GRU spends much of its time on small products and copies at every step. This one takes
the weights' gradient in a single product, and projects a constant input, and each distinct token, once.
A GPU has cuDNN's.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.kernels.products import operand_type


def run_gru(
    gru: nn.GRU, table: Tensor, tokens: Tensor, state: Tensor | None = None, constant: Tensor | None = None
) -> Tensor:
    """The states [T, B, H] over the rows `tokens` [T, B] of `table`, with `constant` [B, C] joined to each."""
    if state is None:
        state = table.new_zeros(tokens.shape[1], gru.hidden_size)
    return (_stock if table.is_cuda else _own)(gru, table, tokens, state, constant)


def _stock(gru: nn.GRU, table: Tensor, tokens: Tensor, state: Tensor, constant: Tensor | None) -> Tensor:
    """Run PyTorch's own GRU. It casts by hand, since autocast may run cuDNN's in float16, whose gradients underflow."""
    weights, inputs = list(gru.parameters()), F.embedding(tokens, table)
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


def _own(gru: nn.GRU, table: Tensor, tokens: Tensor, state: Tensor, constant: Tensor | None) -> Tensor:
    weights, size = dict(gru.named_parameters()), table.shape[1]
    offset: Tensor = weights["bias_ih_l0"]
    if constant is not None:
        offset = F.linear(constant, weights["weight_ih_l0"][:, size:], offset)
    distinct, places = tokens.unique(return_inverse=True)
    gates = F.linear(F.embedding(distinct, table), weights["weight_ih_l0"][:, :size])
    gates = gates.index_select(0, places.flatten()).unflatten(0, tokens.shape)
    return _Recurrence.apply(gates, offset, state, weights["weight_hh_l0"], weights["bias_hh_l0"])


def _gates(values: Tensor) -> list[tuple[Tensor, ...]]:
    """Views of [T, B, 3H]: for each of r, z and n, each step's [B, H]."""
    return [gate.unbind() for gate in values.chunk(3, 2)]


class _Recurrence(torch.autograd.Function):
    """r, z = sigmoid(x + U h);  n = tanh(x_n + r (U h)_n);  h' = (1 - z) n + z h,  where x = gates + offset."""

    @staticmethod
    def forward(ctx: Any, gates: Tensor, offset: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        steps, rows, hidden = len(gates), len(first), first.shape[1]
        states = gates.new_empty(steps + 1, rows, hidden)
        states[0] = first
        activations, recurrent = gates + offset, torch.empty_like(gates)
        transposed = weight.T.contiguous()
        # Slicing is slow in Python, so each step's views are made in one call.
        h, u, (r, z, n) = states.unbind(), recurrent.unbind(), _gates(activations)
        (x_rz, _), (u_rz, u_n) = (
            [part.unbind() for part in each.split(2 * hidden, 2)] for each in (activations, recurrent)
        )
        for t in range(steps):
            torch.addmm(bias, h[t], transposed, out=u[t])
            x_rz[t].add_(u_rz[t]).sigmoid_()
            n[t].addcmul_(r[t], u_n[t]).tanh_()
            torch.lerp(n[t], h[t], z[t], out=h[t + 1])
        ctx.save_for_backward(states, activations, recurrent, weight)
        ctx.offset_shape = offset.shape
        return states[1:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
        states, activations, recurrent, weight = ctx.saved_tensors
        (d_states,), hidden = grads, states.shape[2]
        sigmoid_backward = torch.ops.aten.sigmoid_backward.grad_input
        tanh_backward = torch.ops.aten.tanh_backward.grad_input
        d_recurrent, d_candidates = torch.empty_like(recurrent), torch.empty_like(d_states)
        d_state = torch.zeros_like(states[0])
        h, (r, z, n), u_n = states.unbind(), _gates(activations), _gates(recurrent)[2]
        d_h, d_u, (d_r, d_z, d_n), d_c = (
            d_states.unbind(),
            d_recurrent.unbind(),
            _gates(d_recurrent),
            d_candidates.unbind(),
        )
        for t in reversed(range(len(d_states))):
            carried = d_state.add_(d_h[t]) * z[t]
            sigmoid_backward((h[t] - n[t]).mul_(d_state), z[t], grad_input=d_z[t])
            tanh_backward(d_state.sub_(carried), n[t], grad_input=d_c[t])
            sigmoid_backward(d_c[t] * u_n[t], r[t], grad_input=d_r[t])
            torch.mul(d_c[t], r[t], out=d_n[t])
            d_state = carried.addmm_(d_u[t], weight)
        flat = d_recurrent.flatten(0, 1)
        d_weight, d_bias = flat.T @ states[:-1].flatten(0, 1), flat.sum(0)
        d_gates = d_recurrent  # the same for r and z; the input's share of n is outside the reset gate
        d_gates[:, :, 2 * hidden :] = d_candidates
        return d_gates, d_gates.sum_to_size(ctx.offset_shape), d_state, d_weight, d_bias
