"""How much of some sentences comes back from their vectors, by budget. Each sentence is searched for once.

python -m benchmarks.decoding SENTENCES (--encoder NAME | --run RUN) [--count N] [--budget N]

A JSON Lines file whose rows list `entities`, as presidio-research's do, is cut to its rows of up to 20 words that name
a person, and those names' words are counted. `--length N` draws from the sentences of exactly N of the encoder's
tokens. `--chunk N` cuts the file's text between words, into pieces of at most N tokens, and draws from those.
"""

import argparse
import json
import time
from pathlib import Path
from statistics import fmean

import regex

from nlo_core import Inverter
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.text import clean
from nlo_core.encoders.hub_options import HubOptions
from nlo_core.metrics.recovery import DETAILS, details_recovered, recovery
from nlo_core.search.defences import NO_DEFENCE
from nlo_core.search.vocabulary import Vocabulary
from nlo_core.settings.seeds import choose
from ray_jobs.search_request import SearchRequest

_MOST_WORDS = 20
_BUDGETS = (300, 1000)
_SHOWN = 100


def people(file: str) -> dict[str, list[str]]:
    """Each short sentence that names a person, with the words of those names."""
    found = {}
    for row in map(json.loads, Path(file).read_text().splitlines()):
        names = " ".join(entity["value"] for entity in row["entities"] if entity["type"] == "PERSON")
        if names and len(row["text"].split()) <= _MOST_WORDS:
            found[clean(row["text"])] = regex.findall(r"[\p{L}\p{M}]+", names)
    return found


def chunks(sentences: list[str], vocabulary: Vocabulary, most_tokens: int) -> list[str]:
    """The text in consecutive pieces, as a vector store holds it. What is left at the end is too short to count."""
    words, found = " ".join(sentences).split(), []
    start = used = 0
    for place, tokens in enumerate(vocabulary.tokens_of_each(words)):
        if used + len(tokens) > most_tokens:
            found.append(" ".join(words[start:place]))
            start, used = place, 0
        used += len(tokens)
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("file")
    for name in ("--encoder", "--run", "--language-model"):
        parser.add_argument(name)
    parser.add_argument("--prefix", default="")
    for name, default in (("--count", 100), ("--budget", 3000), ("--candidates", None)):
        parser.add_argument(name, type=int, default=default)
    parser.add_argument("--length", type=int)
    parser.add_argument("--chunk", type=int)
    parser.add_argument("--first", type=int, help="draw only from so many of the file's first sentences")
    asked = parser.parse_args()
    request = SearchRequest(
        asked.run, asked.encoder, HubOptions(asked.prefix), asked.language_model, asked.budget, asked.candidates
    )
    model, names = request.open("auto"), people(asked.file) if asked.file.endswith(".jsonl") else {}
    every = (list(names) or list(Source(asked.file).sentences()))[: asked.first]
    if asked.length or asked.chunk:
        vocabulary = (model if isinstance(model, Inverter) else model.inverter).encoder.vocabulary
        assert vocabulary is not None
        if asked.chunk:
            every = chunks(every, vocabulary, asked.chunk)
        else:
            lengths = dict(zip(every, map(len, vocabulary.tokens_of_each(every)), strict=True))
            every = [sentence for sentence, length in lengths.items() if length == asked.length]
    sentences = [every[row] for row in choose(len(every), asked.count, 0, "decoding")]
    vectors = model.encode(sentences)
    if request.edits:
        model.prepare()
    began = time.process_time()
    found = list(request.search(model, vectors, NO_DEFENCE))
    seconds, outputs = time.process_time() - began, [each.text for each in found]
    scores, has_name = recovery(outputs, sentences), DETAILS["names"][1]
    words = [
        has_name(word, output) for text, output in zip(sentences, outputs, strict=True) for word in names.get(text, [])
    ]
    details = [
        mark
        for text, output in zip(sentences, outputs, strict=True)
        for kind in ("names", "numbers")
        for mark in details_recovered(output, text, kind)
    ]
    figures = {
        "vectors": len(found),
        "exact_within": {most: fmean(each.exact and each.calls <= most for each in found) for most in _BUDGETS},
        **{key: scores[key] for key in ("exact", "word_f1", "bleu")},
        "names": fmean(words) if words else None,
        "names_and_numbers": fmean(details) if details else None,
        "seconds": seconds / len(found),
        "first": list(zip(sentences, outputs, strict=True))[:_SHOWN],
    }
    print(json.dumps(figures, indent=2, ensure_ascii=False))


if __name__ == "__main__":
    main()
