"""Distils a causal language model from the hub, once, into a class bigram model and a few thousand sentences.

Running the model itself on each candidate would cost several times as much as the encoder does. Instead it writes
some text, and its whole next-token distribution at each position is counted. That tells as much about pairs of tokens
as a far larger sample would.
"""

import re
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlo_core.events import Advanced, Finished, Listener, Started, ignore
from nlo_core.kernels.products import has_fast_bfloat16
from nlo_core.networks.hub import folder_checksum, hub_name_or_path, loading, require_hub
from nlo_core.search.cache import Tables, pack_strings, read_tables, unpack_strings, write_tables

DEFAULT_LANGUAGE_MODEL = "distilbert/distilgpt2"

_TEXTS_A_BATCH = 128
_TOKENS_A_TEXT = 28
"""About two sentences. Further on, the model drifts from the opener's style to that of web pages."""
_PIECES_A_BATCH = 4000
"""One batch is written for each so many pieces in the model's vocabulary, because a larger one needs more counts."""
_MOST_BATCHES = 12
"""These take two minutes on one core, or a third of that in bfloat16."""
_OWN_CLASSES = 640
"""The commonest forms are each a class of their own."""
_SHARED_CLASSES = 384
"""The other forms are clustered by the model's embeddings into this many classes."""
_CLUSTERING_STEPS = 6
_TEMPERATURE = 0.8
"""For drawing the text, so that it stays grammatical. The counts use the model's own probabilities."""
_SMOOTHING = 0.3
"""How many positions' worth of the unigram distribution is added to each class's counts."""
_OPENERS = (
    *("I", "I", "You", "He", "She", "It", "We", "They", "The", "The", "A", "My", "This", "That", "There", "Then"),
    *("What", "How", "Why", "Who", "Where", "Can", "Do", "Is", "Please", "If", "But", "In", "Mr.", '"', '"I', "“"),
)
"""The texts begin with these in turn. Left alone, the model writes mostly news and page furniture."""
_SENTENCE = re.compile(r"\S.*?(?<!\bMr)(?<!\bMrs)(?<!\bDr)(?<!\b[A-Z])[.!?]+[\"”’']?(?=\s|$)")  # noqa: RUF001


@dataclass(frozen=True)
class DistilledModel:
    pieces: list[str]
    """The text of each of the language model's tokens, with a leading space if it begins a word."""
    probabilities: np.ndarray
    """(pieces,): how often each piece occurs."""
    classes: np.ndarray
    """(pieces,): each piece's class."""
    transitions: np.ndarray
    """(classes, classes): the probability of the column's class just after the row's."""
    sentences: list[str]
    """The whole sentences among what the model wrote."""


def folded(piece: str) -> str:
    """The form that a piece shares with its variants: `The`, ` The` and ` the` have one, and so have `(` and ` (`."""
    bare = piece.strip()
    begins_word = bare[:1].isalnum() and (piece[0] == " " or bare.istitle())
    return " " * begins_word + bare.lower()


def distil(name: str = DEFAULT_LANGUAGE_MODEL, device: str = "cpu", listener: Listener = ignore) -> DistilledModel:
    """`name` is a hub name or a folder. The model is loaded only if the result is not in the cache."""
    key = folder_checksum(name) or name
    if (tables := read_tables("language", key)) is None:
        title, began = f"Learning word order from {name} (once)", time.monotonic()
        listener(Started(title))
        tables = _distil(name, device, listener)
        write_tables("language", key, tables)
        listener(Finished(title, time.monotonic() - began, reused=False))
    pieces, sentences = unpack_strings(tables["pieces"]), unpack_strings(tables["sentences"])
    return DistilledModel(pieces, tables["probabilities"], tables["classes"], tables["transitions"], sentences)


@torch.inference_mode()
def _distil(name: str, device: str, listener: Listener) -> Tables:
    require_hub("The search's language model")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    precision = torch.bfloat16 if has_fast_bfloat16(torch.device(device)) else torch.float32
    with loading(f"Cannot load the language model {name!r}. It should be a GPT-style model's hub name or folder."):
        tokenizer = AutoTokenizer.from_pretrained(hub_name_or_path(name))
        model = AutoModelForCausalLM.from_pretrained(hub_name_or_path(name), dtype=precision).to(device).eval()
    pieces = _pieces(tokenizer)
    batches = min(_MOST_BATCHES, 1 + len(pieces) // _PIECES_A_BATCH)
    generator = torch.Generator().manual_seed(0)
    totals = torch.zeros(len(pieces), device=device)
    texts: list[str] = []
    distributions = torch.empty(_TOKENS_A_TEXT, _TEXTS_A_BATCH, len(pieces), device=device)
    for batch in range(batches):
        tokens = _write(model, tokenizer, generator, distributions)
        totals += distributions.sum((0, 1))
        if batch == 0:
            classes = _classes(pieces, totals, model.get_input_embeddings().weight[: len(pieces)].float())
            counts = torch.zeros(int(classes.max()) + 1, len(pieces), device=device)
        counts.index_add_(0, classes[tokens[:, -_TOKENS_A_TEXT - 1 : -1].T.flatten()], distributions.flatten(0, 1))
        texts += tokenizer.batch_decode(tokens, skip_special_tokens=True)
        listener(Advanced(batch + 1, batches))
    probabilities = totals / totals.sum()
    counts += _SMOOTHING * probabilities
    transitions = counts.new_zeros(len(counts), len(counts)).index_add_(1, classes, counts)
    return {
        "pieces": pack_strings(pieces),
        "probabilities": probabilities.cpu().numpy(),
        "classes": classes.cpu().numpy(),
        "transitions": (transitions / transitions.sum(1, keepdim=True)).cpu().numpy(),
        "sentences": pack_strings([each for text in texts for each in _SENTENCE.findall(text.lstrip("."))]),
    }


def _pieces(tokenizer: Any) -> list[str]:
    """Each token is decoded after another, because some tokenisers drop the space that begins a text."""
    anchor = tokenizer.encode("a", add_special_tokens=False)
    pairs = [[*anchor, token] for token in range(len(tokenizer))]
    texts = tokenizer.batch_decode(pairs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    skipped = len(tokenizer.decode(anchor))
    return [text[skipped:] for text in texts]


def _write(model: Any, tokenizer: Any, generator: torch.Generator, distributions: Tensor) -> Tensor:
    """Return tokens (texts, opener + steps), and fill `distributions` (steps, texts, pieces) with the model's own.

    For GPT-2's vocabulary those take 700 MB, so every batch uses the same tensor.
    """
    from transformers import DynamicCache

    openers = [f". {_OPENERS[row % len(_OPENERS)]}" for row in range(_TEXTS_A_BATCH)]
    rows = tokenizer(openers, add_special_tokens=False)["input_ids"]
    width = max(map(len, rows))
    # Shorter openers are lengthened with their first token, a full stop, so that no attention mask is needed.
    tokens = torch.tensor([row[:1] * (width - len(row)) + row for row in rows], device=model.device)
    latest, past = tokens, DynamicCache(config=model.config)
    for step in range(_TOKENS_A_TEXT):
        logits = model(latest, cache=past, use_cache=True, logits_to_keep=1).logits[:, -1, : len(tokenizer)].float()
        distributions[step] = logits.softmax(1)
        cumulative = (logits / _TEMPERATURE).softmax(1).cumsum(1)
        draws = torch.rand(len(rows), 1, generator=generator).to(model.device) * cumulative[:, -1:]
        latest = torch.searchsorted(cumulative, draws).clamp(max=len(tokenizer) - 1)
        tokens = torch.cat([tokens, latest], 1)
    return tokens


def _classes(pieces: list[str], counts: Tensor, embeddings: Tensor) -> Tensor:
    """(pieces,): a class for each piece, by spherical k-means. Pieces of one folded form share a class."""
    forms = torch.from_numpy(np.unique([folded(piece) for piece in pieces], return_inverse=True)[1]).to(counts.device)
    form_counts = counts.new_zeros(int(forms.max()) + 1).index_add_(0, forms, counts)
    weighted = (embeddings - embeddings.mean(0)) * (counts / form_counts[forms].clamp(min=1e-30))[:, None]
    points = weighted.new_zeros(len(form_counts), weighted.shape[1]).index_add_(0, forms, weighted)
    order = form_counts.argsort(descending=True, stable=True)
    common, rare = order[:_OWN_CLASSES], order[_OWN_CLASSES:]
    classes = torch.empty_like(order)
    classes[common] = torch.arange(len(common), device=counts.device)
    if len(rare):
        points = torch.nn.functional.normalize(points[rare])
        # The first centres are spread evenly over the logarithm of the rank, so that commoner forms get more of them.
        ranks = np.geomspace(_OWN_CLASSES, len(order) - 1, _SHARED_CLASSES).astype(int) - _OWN_CLASSES
        centres = points[np.unique(ranks.clip(0))]
        for _ in range(_CLUSTERING_STEPS):
            nearest = (points @ centres.T).argmax(1)
            centres = torch.nn.functional.normalize(torch.zeros_like(centres).index_add_(0, nearest, points))
        classes[rare] = len(common) + nearest
    return classes.unique(return_inverse=True)[1][forms]
