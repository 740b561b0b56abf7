"""A language model's held-out perplexity. It is per word, because tokenisers cut a word into different numbers."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional as F

from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.splits import too_long
from nlo_core.corpus.text import protocol_words
from nlo_core.corpus.tokenisers import START, WordTokeniser
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.events import Summary
from nlo_core.generation.systems import Baseline
from nlo_core.networks.decoder import Decoder, no_vectors

_SCORED_AT_ONCE = 128


@torch.inference_mode()
def negative_log_likelihood(decoder: Decoder, sentences: Sequence[str]) -> float:
    """Summed over their tokens and ends, by the same steps that sampling takes."""
    ids, total, device = sorted(decoder.tokeniser.encode(sentences), key=len, reverse=True), 0.0, decoder.device
    for start in range(0, len(ids), _SCORED_AT_ONCE):
        batch = ids[start : start + _SCORED_AT_ONCE]
        state, previous = decoder.start(no_vectors(len(batch))), torch.full([len(batch)], START, device=device)
        for position in range(len(batch[0])):
            targets = torch.tensor([own[position] for own in batch if position < len(own)], device=device)
            if len(targets) < len(previous):  # the sentences that have ended are the last ones
                state = decoder.select(state, torch.arange(len(targets), device=device))
            logits, state = decoder.step(previous[: len(targets)], state)
            previous, total = targets, total + F.cross_entropy(logits, targets, reduction="sum").item()
    return total


def study_perplexity(name: str, context: EvaluationContext) -> Summary | None:
    """A language model's perplexity on the reference.

    Each sentence's end counts as a word. `None` if every sentence is longer than training allowed.
    """
    settings, model = context.run.settings, context.system(name)
    assert isinstance(model, Baseline)
    held_out = sample_texts(context.run.shards_of("reference"), "reference", context.settings.perplexity_sentences)
    if not (sentences := [text for text in held_out if not too_long(text, settings.corpus)]):
        return None
    words = sum(len(protocol_words(text, tokenized=settings.tokeniser.kind == "tokenized")) + 1 for text in sentences)
    return {
        "system": name,
        "perplexity": math.exp(
            min(negative_log_likelihood(model.decoder, sentences) / words, 700)
        ),  # where a float would overflow
        "sentences": len(sentences),
        "words": words,
        "closed_vocabulary": isinstance(model.decoder.tokeniser, WordTokeniser),
    }
