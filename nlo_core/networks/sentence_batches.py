"""Runs a sentence-transformers model on batches of sentences that have nearly the same number of tokens.

The library sorts sentences by their characters, and pads each batch to its longest one. Tokenising first and cutting
the batches by tokens leaves almost no padding, and gives the same vectors up to rounding.
"""

from typing import Any

import numpy as np
import torch

from nlo_core.kernels.products import fastest_cpu_products

_CPU_TOKENS, _GPU_TOKENS = 1024, 32_768
"""The most tokens in one forward pass. On a CPU, more would not fit in the processor's cache."""
_CPU_PADDING, _GPU_PADDING = 48, 4096
"""One more forward pass costs about as much as so many tokens of padding."""
_SENTENCES_AT_ONCE = 4096
"""How many are tokenised together. Each is padded to the longest of them until the batches are cut."""


@torch.inference_mode()
@fastest_cpu_products()
def embed(model: Any, texts: list[str]) -> np.ndarray:
    """What `model.encode(texts)` gives, as float32 of shape (texts, width)."""
    starts = range(0, len(texts), _SENTENCES_AT_ONCE)
    return np.concatenate([_embed(model, texts[start : start + _SENTENCES_AT_ONCE]) for start in starts])


def _embed(model: Any, texts: list[str]) -> np.ndarray:
    features = model.preprocess(texts)
    if model.default_prompt_name or model.truncate_dim or "attention_mask" not in features:
        return np.asarray(model.encode(texts, show_progress_bar=False), np.float32)
    mask = features["attention_mask"].bool()
    lengths = mask.sum(1)
    order = lengths.argsort(stable=True)
    vectors = []
    for rows in order.split(_batch_sizes(lengths[order].tolist(), model.device)):
        columns = mask[rows].any(0)
        batch = {
            key: value[rows][:, columns].to(model.device) if torch.is_tensor(value) else value
            for key, value in features.items()
        }
        vectors.append(model(batch)["sentence_embedding"])
    return torch.cat(vectors).float().cpu()[order.argsort()].numpy()


def _batch_sizes(lengths: list[int], device: torch.device) -> list[int]:
    """Cut the ascending `lengths` into batches, and return the number of sentences in each."""
    most_tokens, most_padding = (_CPU_TOKENS, _CPU_PADDING) if device.type == "cpu" else (_GPU_TOKENS, _GPU_PADDING)
    sizes, tokens = [0], 0
    for length in lengths:
        if sizes[-1] and (tokens + length > most_tokens or sizes[-1] * length - tokens > most_padding):
            sizes.append(0)
            tokens = 0
        sizes[-1] += 1
        tokens += length
    return sizes
