"""Runs a BERT or a RoBERTa of `transformers` for inference, on the real tokens alone.

The tokens of all sentences are the rows of one matrix, so no product is spent on padding. Only attention needs to know
the sentences, and it takes those of one length together, with no mask.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_ARCHITECTURES = {"bert", "camembert", "roberta", "xlm-roberta"}


def can_pack(model: Any) -> bool:
    """Whether `packed_states` gives this model's last hidden states. Its own code or an adapter rules that out."""
    config = model.config
    if config.model_type not in _ARCHITECTURES or config.is_decoder or config.output_hidden_states:
        return False
    projections = [module for module in model.encoder.modules() if hasattr(module, "in_features")]
    is_stock = type(model).__module__.startswith("transformers.models.")
    return is_stock and config.hidden_act == "gelu" and all(type(module) is nn.Linear for module in projections)


def packed_states(model: Any, input_ids: Tensor, token_type_ids: Tensor | None, real: Tensor) -> Tensor:
    """The last hidden states, (sentences, places, width). `real` is false for padding, whose states mean nothing.

    It is fastest when sentences of equal length are adjacent.
    """
    padded: Tensor = model.embeddings(input_ids=input_ids, token_type_ids=token_type_ids)
    lengths, counts = real.sum(1).unique_consecutive(return_counts=True)
    shapes = list(zip(counts.tolist(), lengths.tolist(), strict=True))
    states = padded[real]
    for layer in model.encoder.layer:
        attended = _attend(layer.attention.self, states, shapes)
        states = _add_and_normalise(layer.attention.output, states, attended)
        expanded = torch.ops.aten.gelu_(_project(layer.intermediate.dense, states))
        states = _add_and_normalise(layer.output, states, expanded)
    padded[real] = states
    return padded


def _project(linear: nn.Linear, states: Tensor) -> Tensor:
    """Adding the bias afterwards is faster than `linear(states)`, which first copies it into every row."""
    return (states @ linear.weight.T).add_(linear.bias)


def _attend(attention: Any, states: Tensor, shapes: list[tuple[int, int]]) -> Tensor:
    """Self-attention over (tokens, width). Each of `shapes` is a number of adjacent sentences, and their length."""
    # The keys' bias adds the same to all of a query's scores, and the softmax ignores that.
    projected = _project(attention.query, states), states @ attention.key.weight.T, _project(attention.value, states)
    attended, sizes = torch.empty_like(states), [count * length for count, length in shapes]
    for shape, *parts in zip(shapes, *(each.split(sizes) for each in (*projected, attended)), strict=True):
        queries, keys, values, result = (
            part.view(*shape, attention.num_attention_heads, attention.attention_head_size).transpose(1, 2)
            for part in parts
        )
        result.copy_(F.scaled_dot_product_attention(queries, keys, values))
    return attended


def _add_and_normalise(block: Any, residual: Tensor, inputs: Tensor) -> Tensor:
    """`LayerNorm(residual + dense(inputs))`. It overwrites `residual`."""
    normalised: Tensor = block.LayerNorm(residual.add_(block.dense.bias).addmm_(inputs, block.dense.weight.T))
    return normalised
