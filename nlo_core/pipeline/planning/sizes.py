"""The sizes of a run's data and pretrained models, estimated from a sample before the corpus is split."""

import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.splits import Splitter, too_long
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.tokenisers import TOKENISERS
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.stage import Stage
from nlo_core.settings.run import TokeniserSettings
from nlo_core.storage.location import Location
from nlo_core.training.cost import Cost, Layers, Sizes, attention_blocks

ASSUMED_WORDS = 20
"""The words in a mean sentence of a corpus that is not there to be read."""
_SAMPLE = 10_000
_USUAL_WIDTH = 128


class SizeEstimator:
    """Estimates the sizes of plans on one corpus. It reads and tokenises a sample only once."""

    def __init__(self, corpus: Corpus | None) -> None:
        """With no files, and no corpus among a plan's stages, the sentences are taken for English prose."""
        self._corpus = corpus
        self._first: list[str] | None = None
        self._of_samples: dict[tuple[object, ...], tuple[Sizes, float]] = {}

    def __call__(self, plan: Plan) -> Sizes:
        settings = plan.settings
        if plan.corpus.intact():
            counts = plan.corpus.summary()["sentences"]
            sentences, reference = counts["train"], counts["reference"]
            sample = sample_texts(plan.corpus.folder, "train", _SAMPLE)
        else:
            if self._first is None:
                self._first = list(itertools.islice(self._corpus.text.sentences(), _SAMPLE)) if self._corpus else []
            sample = [sentence for sentence in self._first if not too_long(sentence, settings.corpus)]
            total = min(plan.survey.sentences, settings.corpus.limit or plan.survey.sentences)
            splitter = Splitter.of(settings.corpus, total, {})
            kept = total * (len(sample) / len(self._first) if sample else 1)
            sentences = math.ceil(kept * (1 - splitter.valid_share - splitter.reference_share))
            reference = math.ceil(kept * splitter.reference_share)
        if not sample:
            return _of_prose(sentences, reference, settings.tokeniser)
        if (key := (settings.tokeniser, len(sample))) not in self._of_samples:
            self._of_samples[key] = _of_sample(sample, settings.tokeniser)
        sizes, exponent = self._of_samples[key]
        growth = max(1, min(sentences, settings.tokeniser.sample) / len(sample)) ** exponent
        vocabulary = round(min(settings.tokeniser.size, sizes.vocabulary * growth))
        return replace(sizes, sentences=sentences, reference=reference, vocabulary=vocabulary)


def for_plan(sizes: Sizes, stages: Sequence[Stage]) -> Sizes:
    """Add the sizes that follow from the encoder and the pretrained models among a plan's stages."""
    fetched = (stage for stage in stages if stage.kind.fetches and stage.kind.component)
    pretrained = {stage.name.removesuffix("_weights"): cost for stage in fetched if (cost := _pretrained(stage))}
    sizes = replace(sizes, pretrained=pretrained, width=_USUAL_WIDTH)
    if not (encoder := next((stage for stage in stages if stage.name == "encoder"), None)):
        return sizes
    cost = encoder.spec.encoder.cost(encoder.settings, sizes)
    stated = (encoder.summary() if encoder.intact() else encoder.spec.pretrained or {}).get("width")
    return replace(sizes, width=int(stated or (cost and cost.width) or _USUAL_WIDTH))


def _of_sample(sample: list[str], settings: TokeniserSettings) -> tuple[Sizes, float]:
    """The sample's sizes, and the power of the text's size by which its vocabulary grows (Heaps' law)."""
    fit = TOKENISERS[settings.kind].fit
    tokeniser = fit(sample, settings)
    exponent = 0 if tokeniser.size >= settings.size else math.log2(tokeniser.size / fit(sample[::2], settings).size)
    tokens = np.concatenate(tokeniser.encode(sample))
    bits = float(-np.log2(np.bincount(tokens)[tokens] / len(tokens)).sum()) / len(sample)
    characters = sum(map(len, sample)) / len(sample)
    return Sizes(len(sample), 0, characters, len(tokens) / len(sample), tokeniser.size, bits), max(0, exponent)


def _of_prose(sentences: int, reference: int, settings: TokeniserSettings) -> Sizes:
    """Europarl has about 6 characters and 1.2 tokens to a word, and 9 bits to a token."""
    tokens = 1.2 * ASSUMED_WORDS
    return Sizes(sentences, reference, 6 * ASSUMED_WORDS, tokens, settings.size, 9 * tokens)


def _pretrained(stage: Stage) -> Cost | None:
    """A Transformer's size, from its `config.json`. `None` for any other model, or if that file is out of reach."""
    config = _model_config(stage)
    width = config.get("hidden_size") or config.get("n_embd") or config.get("dim")
    layers = config.get("num_hidden_layers") or config.get("n_layer") or config.get("n_layers")
    if not (width and layers):
        return None
    vocabulary = config.get("vocab_size", 0)
    output = Layers() if stage.name == "encoder" else Layers(0, vocabulary * width, vocabulary)
    return Cost(attention_blocks(width, layers) + Layers(vocabulary * width) + output, width=width)


def _model_config(stage: Stage) -> dict[str, Any]:
    name = getattr(getattr(stage.settings, stage.name.removesuffix("_weights")), "name", "")
    folder = stage.part if stage.intact() else Location.parse(name)
    if name and folder.is_folder():
        files = sorted((file for file in folder.sizes() if file.rpartition("/")[2] == "config.json"), key=len)
        return dict((folder / files[0]).read_json()) if files else {}
    return _hub_config(name) if stage.name != "encoder" or "hub" in (stage.spec.pretrained or {}) else {}


@cache
def _hub_config(name: str) -> dict[str, Any]:
    try:
        from huggingface_hub import hf_hub_download

        return dict(json.loads(Path(hf_hub_download(name, "config.json")).read_bytes()))
    except Exception:  # whatever is wrong with the name, the stage that fetches the model says so
        return {}
