"""The one-time work for an encoder: how each token of the vocabulary moves the vector of a sentence that gains it.

Each token is encoded once, after a common word. That says only roughly what it does inside a sentence, so some
thousands of generated sentences are also encoded with and without one token, and a linear map is fitted from the first
measurement to the second. What the map leaves unexplained gives the covariance by which the search whitens.
"""

import time
from collections.abc import Callable

import numpy as np

from nlo_core.events import Advanced, Finished, Listener, Started
from nlo_core.search.cache import Tables, read_tables, write_tables
from nlo_core.search.distillation import DistilledModel
from nlo_core.search.encoder import SearchEncoder
from nlo_core.search.geometry import unit
from nlo_core.search.language import LanguagePrior
from nlo_core.search.vocabulary import Tokens, Vocabulary

_CARRIERS = 4
"""How many common words are tried before a token, to find one that does not merge with it into another token."""
_CONTEXTS = 1400
"""How many sentences the tokens' effects are measured in."""
_CONTEXT_LENGTHS = range(4, 21)
_DELETIONS, _INSERTIONS = 2, 2
_CALLS_A_CONTEXT = 1 + _DELETIONS + _INSERTIONS
_CONTEXT_SHARE = 0.2
"""Of a limited number of calls. The rest go to the tokens."""
_LARGEST_GROUP = 12
"""When calls are short, rare tokens share a text and its vector. In a larger group each would be lost."""
_INSERTION_POWER = 0.4
"""Inserted tokens are drawn by their probability to this power, so that most are rare ones, as deleted ones are not."""
_MAP_RIDGE = 4.0
"""Holds the linear map near a multiple of the identity, in units of one typical measurement's squared length."""
_TOKEN_RIDGE = 2.0
"""A token's own correction gets half of its measured size after this many measurements."""
_TEXTS_A_CALL = 1024
_WORTH_REPEATING = 2
"""Work that was cut short to fit a budget is done again when so many times as many calls are allowed."""


def effects_of(
    encoder: SearchEncoder,
    vocabulary: Vocabulary,
    model: DistilledModel | None,
    most_calls: int | None,
    listener: Listener,
    known: Tables | None = None,
) -> Tables:
    """What `measure_effects` gives. `known` or cached tables are returned unless `most_calls` would buy far better.

    An encoder is recognised by the vectors that it gives, so one that changes under its name is measured again.
    """
    complete = int(vocabulary.usable.sum()) + _CONTEXTS * _CALLS_A_CONTEXT + _CARRIERS
    calls = complete if most_calls is None else min(complete, most_calls)
    key = [vocabulary.checksum, encoder.width, encoder.fingerprint.argmax(1).tolist(), model is None]
    tables = known or read_tables("effects", key)
    wanted = calls if most_calls is None else calls / _WORTH_REPEATING
    if tables and encoder.has_fingerprint(tables["fingerprint"]) and tables["calls"][0] >= wanted:
        return tables
    title, began = "Measuring the encoder's vocabulary (once)", time.monotonic()
    listener(Started(title))
    prior = LanguagePrior(vocabulary, model)
    tables = measure_effects(encoder.quickly, vocabulary, prior, None if calls == complete else calls, listener)
    tables |= {"fingerprint": encoder.fingerprint, "calls": np.array([calls])}
    write_tables("effects", key, tables)
    listener(Finished(title, time.monotonic() - began, reused=False))
    return tables


def measure_effects(
    encode: Callable[[list[str]], np.ndarray],
    vocabulary: Vocabulary,
    prior: LanguagePrior,
    most_calls: int | None,
    listener: Listener,
) -> Tables:
    """Passes at most `most_calls` texts to `encode`, if that is given. All vectors are first scaled to length 1.

    Returns `effects` (tokens, width), which is zero for tokens that were not reached; `mean` (width,), the mean vector
    of sentences; and `covariance` (width, width).
    """
    random = np.random.default_rng(0)
    contexts = _CONTEXTS if most_calls is None else min(_CONTEXTS, int(most_calls * _CONTEXT_SHARE / _CALLS_A_CONTEXT))
    pairs = _pairs(vocabulary, prior, contexts, random)
    left = None if most_calls is None else most_calls - contexts * _CALLS_A_CONTEXT - _CARRIERS
    probes = _probes(vocabulary, prior, left)
    comparisons = [[vocabulary.text(each) for each in pair[:2]] for pair in probes + pairs]
    rows = {text: row for row, text in enumerate(dict.fromkeys(text for pair in comparisons for text in pair))}

    texts = list(rows)
    batches = []
    for start in range(0, len(texts), _TEXTS_A_CALL):
        batches.append(encode(texts[start : start + _TEXTS_A_CALL]))
        listener(Advanced(min(start + _TEXTS_A_CALL, len(texts)), len(texts)))
    vectors = unit(np.concatenate(batches))

    without, having = (vectors[[rows[pair[side]] for pair in comparisons]] for side in (0, 1))
    changes = having - without * (having * without).sum(1, keepdims=True)
    probed = np.zeros((len(vocabulary), vectors.shape[1]), np.float32)
    for (_, _, tokens), change in zip(probes, changes, strict=False):
        probed[list(tokens)] = change / len(tokens)
    changed = np.array([added[0] for _, _, added in pairs], np.int64)
    # A token moves a longer sentence less. This scales each change to a sentence of one token.
    sizes = np.sqrt([len(longer) for _, longer, _ in pairs], dtype=np.float32)[:, None]
    effects, unexplained = _fit(probed, changed, changes[len(probes) :] * sizes)
    samples = unit(unexplained if len(pairs) > 2 * vectors.shape[1] else np.vstack([unexplained, changes]))
    return {
        "effects": effects.astype(np.float16),
        "mean": (without[len(probes) :] if pairs else vectors).mean(0),
        "covariance": samples.T @ samples / len(samples),
    }


Comparison = tuple[Tokens, Tokens, Tokens]
"""A text, the same with more tokens, and those tokens."""


def _probes(vocabulary: Vocabulary, prior: LanguagePrior, most_calls: int | None) -> list[Comparison]:
    """Each token after a common word, the commonest first. If calls are short, half of them go to groups of tokens."""
    tokens = [token for token in np.argsort(-prior.unigrams[:-1], kind="stable").tolist() if vocabulary.usable[token]]
    words = [token for token in tokens if vocabulary.pieces[token][0] == " " and vocabulary.pieces[token][1:].isalpha()]
    carriers = (words or tokens)[:_CARRIERS]
    groups: list[Tokens] = [(token,) for token in tokens]
    if most_calls is not None and most_calls < len(tokens):
        alone = most_calls // 2
        size = min(_LARGEST_GROUP, -(-(len(tokens) - alone) // (most_calls - alone)))
        rest = prior.by_class(tokens[alone : alone + size * (most_calls - alone)])
        groups = groups[:alone] + [tuple(rest[start : start + size]) for start in range(0, len(rest), size)]

    def carrier(group: Tokens) -> int:
        apart = (each for each in carriers if vocabulary.tokens(vocabulary.text((each, *group))) == (each, *group))
        return next(apart, carriers[0])

    return [((first,), (first, *group), group) for group in groups for first in [carrier(group)]]


def _pairs(vocabulary: Vocabulary, prior: LanguagePrior, count: int, random: np.random.Generator) -> list[Comparison]:
    """Sentences that differ by one token. Random tokens stand in for sentences that no language model wrote."""

    def draw(power: float, shape: tuple[int, int]) -> list[list[int]]:
        weights = prior.unigrams[:-1].astype(np.float64) ** power * vocabulary.usable
        return random.choice(len(weights), shape, p=weights / weights.sum()).tolist()

    contexts = [tokens for tokens in prior.sentences if len(tokens) in _CONTEXT_LENGTHS][:count]
    for row in draw(1, (count - len(contexts), _CONTEXT_LENGTHS[-1])):
        contexts.append(tuple(row[: random.choice(_CONTEXT_LENGTHS)]))
    pairs: list[Comparison] = []
    for tokens, inserted in zip(contexts, draw(_INSERTION_POWER, (count, _INSERTIONS)), strict=True):
        for place in random.choice(len(tokens), _DELETIONS, replace=False):
            pairs.append((tokens[:place] + tokens[place + 1 :], tokens, (tokens[place],)))
        for token, place in zip(inserted, random.integers(1, len(tokens) + 1, _INSERTIONS), strict=True):
            pairs.append((tokens, (*tokens[:place], token, *tokens[place:]), (token,)))
    return pairs


def _fit(probed: np.ndarray, tokens: np.ndarray, changes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression of `changes` (pairs, width) on the rows of `probed` (tokens, width) that `tokens` names.

    Returns every token's fitted effect, and what that leaves of each change.
    """
    inputs = probed[tokens]
    energy = float(np.square(inputs).sum())
    if energy == 0:
        return probed, changes
    scale = (inputs * changes).sum() / energy
    ridge = _MAP_RIDGE * energy / len(inputs) * np.eye(inputs.shape[1], dtype=np.float32)
    effects = scale * probed + probed @ np.linalg.solve(
        inputs.T @ inputs + ridge, inputs.T @ (changes - scale * inputs)
    )
    unexplained = changes - effects[tokens]
    np.add.at(effects, tokens, unexplained / (np.bincount(tokens)[tokens, None] + _TOKEN_RIDGE).astype(np.float32))
    return effects, unexplained
