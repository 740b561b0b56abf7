"""`demo`: a synthetic, labelled corpus drawn from a small grammar, and that grammar's parser.

A sentence is grammatical when determiners, nouns, verbs and pronouns agree in number, also across a
relative clause; `a` and `an` fit the next word; and its opinion words are all positive or all negative.
"""

import random
from collections.abc import Iterator
from functools import cache

from nlo_core.corpus import demo_lexicon as lexicon
from nlo_core.corpus.text import split_words

SENTENCES = 30_000
LABELS = tuple(lexicon.OPINIONS)

# Symbols are in capitals. `{n}` is a number, ONE or MANY, and is the same throughout a rule.
_RULES = {
    "SENTENCE": [
        "CLAUSE .",
        "CLAUSE .",
        "CLAUSE .",
        "every TIME , CLAUSE .",
        "PREPOSITION the PLACE , CLAUSE .",
        "PERSON_PHRASE_{n} VERB_PHRASE_{n} and FEELING_{n} OBJECT .",
        "PERSON_PHRASE_{n} FEELING_{n} DEFINITE_{n} THING_{n} because THEY_{n} BE_{n} QUALITY .",
        "DO_{n} SUBJECT_{n} FEELING_MANY OBJECT ?",
        "why BE_{n} DEFINITE_{n} THING_{n} so QUALITY ?",
    ],
    "CLAUSE": [
        "SUBJECT_{n} FEELING_{n} OBJECT",
        "SUBJECT_{n} ACTION_{n} OBJECT MANNER",
        "SUBJECT_{n} DOING_{n} MANNER PREPOSITION the PLACE",
        "DEFINITE_{n} THING_{n} that PERSON_PHRASE_ONE ACTION_ONE BE_{n} QUALITY",
        "DEFINITE_{n} THING_{n} PREPOSITION the PLACE BE_{n} QUALITY",
    ],
    "SUBJECT_{n}": [
        "PERSON_PHRASE_{n}",
        "PERSON_PHRASE_{n}",
        "PERSON_PHRASE_{n}",
        "DETERMINER_{n} PERSON_{n} who VERB_PHRASE_{n}",
    ],
    "VERB_PHRASE_{n}": ["ACTION_{n} OBJECT", "DOING_{n} PREPOSITION the PLACE"],
    "PERSON_PHRASE_{n}": ["DETERMINER_{n} PERSON_{n}", "DETERMINER_{n} PERSON_TRAIT PERSON_{n}"],
    "OBJECT": ["DETERMINER_{n} THING_{n}", "DETERMINER_{n} THING_TRAIT THING_{n}"],
    "DETERMINER_ONE": ["a", "a", "DEFINITE_ONE", "DEFINITE_ONE"],
    "DETERMINER_MANY": ["some", "NUMBER", "DEFINITE_MANY", "DEFINITE_MANY"],
    "DEFINITE_ONE": ["the", "the", "this", "our"],
    "DEFINITE_MANY": ["the", "the", "these", "our"],
    "BE_ONE": ["is"],
    "BE_MANY": ["are"],
    "DO_ONE": ["does"],
    "DO_MANY": ["do"],
    "THEY_ONE": ["it"],
    "THEY_MANY": ["they"],
}

Grammar = dict[str, list[tuple[str, ...]]]


@cache
def _grammar(label: str) -> Grammar:
    rules: Grammar = {}
    for number in ("ONE", "MANY"):
        for head, bodies in _RULES.items():
            rules.setdefault(head.format(n=number), []).extend(tuple(b.format(n=number).split()) for b in bodies)

    opinions = lexicon.OPINIONS[label]
    plain = {
        "PLACE": lexicon.PLACES,
        "PREPOSITION": lexicon.PREPOSITIONS,
        "TIME": lexicon.TIMES,
        "NUMBER": lexicon.NUMBERS,
        "PERSON_TRAIT": lexicon.PERSON_TRAITS,
        "THING_TRAIT": lexicon.THING_TRAITS,
        "QUALITY": opinions["QUALITY"],
        "MANNER": opinions["MANNER"],
    }
    rules |= {symbol: [(word,) for word in words.split()] for symbol, words in plain.items()}

    nouns = {"PERSON": lexicon.PEOPLE, "THING": lexicon.THINGS}
    verbs = {"ACTION": lexicon.ACTIONS, "DOING": lexicon.DOINGS, "FEELING": opinions["FEELING"]}
    for symbol, words in (nouns | verbs).items():
        bare, with_s = ("ONE", "MANY") if symbol in nouns else ("MANY", "ONE")
        pairs = [word.partition("/") for word in words.split()]
        rules[f"{symbol}_{bare}"] = [(stem,) for stem, _, _ in pairs]
        rules[f"{symbol}_{with_s}"] = [(irregular or f"{stem}s",) for stem, _, irregular in pairs]
    return rules


def _fit_articles(words: list[str]) -> list[str]:
    """Turn each indefinite article into `a` or `an`, as the next word requires."""
    return [
        ("an" if following[0] in "aeiou" else "a") if word in ("a", "an") else word
        for word, following in zip(words, [*words[1:], "."], strict=True)
    ]


def _expand(symbol: str, grammar: Grammar, rng: random.Random) -> list[str]:
    if symbol not in grammar:
        return [symbol]
    # Of all Python's draws, only `random()` is promised to give the same values in every version.
    body = grammar[symbol][int(rng.random() * len(grammar[symbol]))]
    return [word for part in body for word in _expand(part, grammar, rng)]


def corpus(count: int = SENTENCES, seed: int = 0) -> Iterator[tuple[str, str]]:
    """Sentences with their labels."""
    rng = random.Random(seed)
    for _ in range(count):
        label = LABELS[int(rng.random() * len(LABELS))]
        text = " ".join(_fit_articles(_expand("SENTENCE", _grammar(label), rng)))
        for mark in ",.?":
            text = text.replace(f" {mark}", mark)
        yield text[0].upper() + text[1:], label


@cache
def _recogniser(label: str) -> tuple[dict[str, set[str]], dict[str, set[tuple[str, ...]]]]:
    """The grammar as the parser needs it: for each symbol, the single words and the longer bodies that it can stand
    for.
    """
    grammar = _grammar(label)
    words: dict[str, set[str]] = {head: set() for head in grammar}
    phrases: dict[str, set[tuple[str, ...]]] = {head: set() for head in grammar}
    for head, bodies in grammar.items():
        for body in bodies:
            if len(body) == 1 and body[0] not in grammar:
                words[head].add(body[0].lower())
            else:
                phrases[head].add(body)
    return words, phrases


def _derives(words: list[str], label: str) -> bool:
    singles, phrases = _recogniser(label)

    @cache
    def ends(symbol: str, start: int) -> set[int]:
        """Where a `symbol` that begins at `start` can end."""
        if start == len(words):
            return set()
        found = {start + 1} if words[start] in singles.get(symbol, (symbol,)) else set()
        for body in phrases.get(symbol, ()):
            reached = {start}
            for part in body:
                reached = {end for position in reached for end in ends(part, position)}
                if not reached:
                    break
            found |= reached
        return found

    return len(words) in ends("SENTENCE", 0)


def parse(sentence: str) -> str | None:
    """The sentence's label if the grammar can produce it, case and spacing aside; otherwise `None`."""
    words = split_words(sentence)
    if not words or words != _fit_articles(words):
        return None
    words = ["a" if word == "an" else word for word in words]
    return next((label for label in LABELS if _derives(words, label)), None)
