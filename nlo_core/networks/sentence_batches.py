"""Runs a sentence-transformers model on batches of sentences that have nearly the same number of tokens.

The library sorts sentences by their characters, and pads each batch to its longest one. Tokenising first and cutting
the batches by tokens leaves almost no padding, and a BERT on a CPU runs with none. The vectors are the same up to
rounding.
"""

from typing import Any

import numpy as np
import torch

from nlo_core.networks.packed_bert import can_pack, packed_states

_CPU_LIMITS, _PACKED_LIMITS, _GPU_LIMITS = (1024, 48), (4096, 4096), (32_768, 4096)
"""The most tokens in one forward pass, and the most padding. On a CPU, more tokens would not fit in the processor's
cache. One more pass costs about as much as that padding."""
_SENTENCES_AT_ONCE = 4096
"""How many are tokenised together. Each is padded to the longest of them until the batches are cut."""


@torch.inference_mode()
def embed(model: Any, texts: list[str], prompt: str | None = None) -> np.ndarray:
    """What `model.encode(texts, prompt=prompt)` gives, as float32 of shape (texts, width)."""
    starts = range(0, len(texts), _SENTENCES_AT_ONCE)
    return np.concatenate([_embed(model, texts[start : start + _SENTENCES_AT_ONCE], prompt) for start in starts])


def prompt_in_effect(model: Any, prompt: str | None) -> str | None:
    """The prompt that the library uses. Only where there is none does it take the model's default."""
    return model.prompts.get(model.default_prompt_name) if prompt is None else prompt


def _embed(model: Any, texts: list[str], prompt: str | None) -> np.ndarray:
    features = model.preprocess(texts, prompt=prompt_in_effect(model, prompt))
    if "attention_mask" not in features:
        return np.asarray(model.encode(texts, prompt=prompt, show_progress_bar=False), np.float32)
    mask = features["attention_mask"].bool()
    lengths = mask.sum(1)
    order = lengths.argsort(stable=True)
    packed, vectors = _is_packed(model), []
    limits = _PACKED_LIMITS if packed else _CPU_LIMITS if model.device.type == "cpu" else _GPU_LIMITS
    for rows in order.split(_batch_sizes(lengths[order].tolist(), *limits)):
        columns = mask[rows].any(0)
        batch = {
            key: value[rows][:, columns].to(model.device) if torch.is_tensor(value) else value
            for key, value in features.items()
        }
        vectors.append((_packed_forward(model, batch) if packed else model(batch))["sentence_embedding"])
    return torch.cat(vectors).float().cpu()[order.argsort(), : model.truncate_dim].numpy()


def _is_packed(model: Any) -> bool:
    """Whether the model is on a CPU, and begins with the last hidden states of a network that can be packed."""
    text = getattr(model[0], "modality_config", {}).get("text", {})
    last_states = text.get("method") == "forward" and text.get("method_output_name") == "last_hidden_state"
    return model.device.type == "cpu" and last_states and can_pack(model[0].model)


def _packed_forward(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
    transformer, *later = model
    real = batch["attention_mask"].bool()
    batch[transformer.module_output_name] = packed_states(
        transformer.model, batch["input_ids"], batch.get("token_type_ids"), real
    )
    for module in later:
        batch = module(batch)
    return batch


def _batch_sizes(lengths: list[int], most_tokens: int, most_padding: int) -> list[int]:
    """Cut the ascending `lengths` into batches, and return the number of sentences in each."""
    sizes, tokens = [0], 0
    for length in lengths:
        if sizes[-1] and (tokens + length > most_tokens or sizes[-1] * length - tokens > most_padding):
            sizes.append(0)
            tokens = 0
        sizes[-1] += 1
        tokens += length
    return sizes
