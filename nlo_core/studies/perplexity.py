"""A language model's held-out perplexity. It is per word, because tokenisers cut a word into different numbers."""

import math

from nlo_core.baselines.plain import LanguageModel
from nlo_core.corpus.splits import too_long
from nlo_core.corpus.text import protocol_words
from nlo_core.stages.stage import Summary
from nlo_core.studies.bench import Bench, texts


def study_perplexity(name: str, bench: Bench) -> Summary | None:
    """Each sentence's end counts as a word. `None` if every sentence is longer than training allowed."""
    settings, model = bench.plan.settings, bench.system(name)
    assert isinstance(model, LanguageModel)
    held_out = texts(bench.plan, "reference", bench.settings.perplexity_sentences)
    if not (sentences := [text for text in held_out if not too_long(text, settings.corpus)]):
        return None
    words = sum(len(protocol_words(text, tokenized=settings.tokeniser.kind == "tokenized")) + 1 for text in sentences)
    return {
        "system": name,
        "perplexity": math.exp(min(model.surprise(sentences) / words, 700)),  # where a float would overflow
        "sentences": len(sentences),
        "words": words,
        "closed_vocabulary": name != "gpt" and settings.tokeniser.kind != "subword",
    }
