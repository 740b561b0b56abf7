"""The WGAN-GP critic's gradient in closed form, with no second pass of autograd.

A leaky-ReLU network is linear around each input. So the penalty's gradient for a layer's weights is that of an
ordinary backward pass, with the layer's input replaced by the image of d penalty / d (grad f) under the layers
below it. Real, generated and mixed rows then share every matrix product. Biases do not enter the penalty.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@torch.no_grad()
def set_critic_gradients(
    critic: nn.Sequential,
    leak: float,
    real: Tensor,
    fake: Tensor,
    mix: Tensor,
    penalty: float,
    batch: int,
    context: Tensor | None = None,
) -> Tensor:
    """Set each `.grad` to that of `penalty * P - W`, and return [W, P].

    W = sum(f(real) - f(fake)) / batch,  P = sum((|grad f(x)| - 1)^2) / batch  at  x = lerp(fake, real, mix).
    `context` is joined to each input, and P leaves out the slope along it. Its gradient is passed back.
    """
    layers = [layer for layer in critic if isinstance(layer, nn.Linear)]
    rows, width = real.shape
    mixed = slice(2 * rows, None)

    def through_leak(values: Tensor, activations: Tensor) -> Tensor:
        scaled: Tensor = torch.ops.aten.leaky_relu_backward(values, activations, leak, True)
        return scaled

    inputs = [torch.cat([real, fake, torch.empty_like(real)])]  # the last third is filled in below
    if context is not None:
        inputs[0] = torch.cat([inputs[0], context.repeat(3, 1)], 1)
    # The first layer is linear, so its output for a mixed row is the mix of its outputs.
    of_real, of_fake = F.linear(inputs[0][: 2 * rows], layers[0].weight, layers[0].bias).chunk(2)
    inputs.append(F.leaky_relu_(torch.cat([of_real, of_fake, torch.lerp(of_fake, of_real, mix)]), leak))
    for layer in layers[1:-1]:
        inputs.append(F.leaky_relu_(F.linear(inputs[-1], layer.weight, layer.bias), leak))
    scores = F.linear(inputs[-1], layers[-1].weight, layers[-1].bias)

    deltas = [torch.ones_like(scores)]  # at each layer's output
    deltas[0][:rows], deltas[0][rows : 2 * rows] = -1 / batch, 1 / batch
    for layer, activations in zip(layers[:0:-1], inputs[:0:-1], strict=True):
        deltas.insert(0, through_leak(deltas[0] @ layer.weight, activations))
    gradient = deltas[0][mixed] @ layers[0].weight[:, :width]
    norm = gradient.norm(dim=1, keepdim=True)

    if context is not None and context.requires_grad:
        context.backward((deltas[0][:rows] + deltas[0][rows : 2 * rows]) @ layers[0].weight[:, width:])

    inputs[0][mixed, :width] = gradient * (2 * penalty / batch * (norm - 1) / norm.clamp(min=1e-12))
    inputs[0][mixed, width:] = 0
    for layer, below, above in zip(layers, inputs, inputs[1:], strict=False):
        above[mixed] = through_leak(F.linear(below[mixed], layer.weight), above[mixed])
    for layer, delta, below in zip(layers, deltas, inputs, strict=True):
        layer.weight.grad, layer.bias.grad = delta.T @ below, delta[: 2 * rows].sum(0)
    return torch.stack([scores[:rows].sum() - scores[rows : 2 * rows].sum(), (norm - 1).square().sum()]) / batch
