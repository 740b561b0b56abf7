"""A corpus's personal values: counting them, replacing them with invented ones, and spotting them in other text."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import regex

from nlo_core.corpus.personal.finding import (
    WORD,
    Kind,
    Value,
    emails_and_numbers,
    is_uncased,
    lower_words,
    names,
    overlaps,
)
from nlo_core.corpus.personal.name_lists import name_lists
from nlo_core.corpus.shards import MapShards, read_shard
from nlo_core.errors import RunFailedError
from nlo_core.storage.location import Location

FEW = 5
"""A name is personal if at most so many distinct sentences have it. One that many have is a subject of the corpus."""
_SAMPLED_SHARDS = 8
"""How many shards show which words are ordinary ones."""
_LONGEST_NAME, _ATTEMPTS = 4, 50


@dataclass(frozen=True)
class Census:
    ordinary: frozenset[str]
    """The words that more than a few sentences have in lower case."""
    rare_names: frozenset[str]
    """The keys of the personal names."""
    rare_words: frozenset[str]
    """The words of those names that hardly occur otherwise. They are personal wherever they stand."""

    @classmethod
    def of(cls, shards: Sequence[Location], map_shards: MapShards) -> Self:
        counted = map_shards(_count_words, shards[:: max(1, len(shards) // _SAMPLED_SHARDS)])
        lower, every = (sum(counts, Counter[str]()) for counts in zip(*counted, strict=True))
        ordinary = frozenset(word for word, count in lower.items() if count > FEW)
        found = Counter[str]()
        for counts in map_shards(partial(_count_names, ordinary), shards):
            found.update(counts)
        in_names = Counter[str]()
        for name, count in found.items():
            in_names.update(dict.fromkeys(name.split(), count))
        # One word that many sentences have, such as a novel's hero, is no rare name even where it stands alone.
        rare = {name for name, count in found.items() if max(count, every[name], in_names[name]) <= FEW}
        words = {word for name in rare for word in name.split() if max(every[word], in_names[word]) <= FEW}
        return cls(
            ordinary, frozenset(rare), frozenset(word for word in words - name_lists().ordinary if len(word) > 2)
        )

    def values_in(self, text: str) -> list[Value]:
        """The personal values of a sentence of the corpus, from first to last."""
        found = emails_and_numbers(text)
        candidates = [name for name in names(text, self.ordinary) if name.key in self.rare_names]
        if not self.rare_words.isdisjoint(lower_words(text)):
            words = (Value("names", word.start(), word.end(), word[0].lower()) for word in WORD.finditer(text))
            candidates += [word for word in words if word.key in self.rare_words]
        for value in candidates:
            if not overlaps((value.start, value.end), found):
                found.append(value)
        return sorted(found, key=lambda value: value.start)

    def replaced(self, text: str, seed: int) -> tuple[str, list[Kind]]:
        """The sentence with an invented value in place of each personal one, and the kinds of those.

        What is invented depends on `seed` and on the value's layout alone, so it tells nothing of the value.
        """
        if not (values := self.values_in(text)):
            return text, []
        rng = random.Random(seed)
        for value in reversed(values):
            text = text[: value.start] + self._invented(value, text[value.start : value.end], rng) + text[value.end :]
        return text, [value.kind for value in values]

    def _invented(self, value: Value, written: str, rng: random.Random) -> str:
        if value.kind == "numbers":
            return regex.sub(r"\d", lambda _: str(rng.randrange(10)), written)
        lists = name_lists()
        for _ in range(100):
            given, surname = rng.choice(lists.surrogate_given), rng.choice(lists.surrogate_surnames)
            parts = [given.lower(), surname.lower()]
            if not {*parts, " ".join(parts)} & self.rare_names and not {*parts} & self.rare_words:
                break
        if value.kind == "emails":
            return f"{given.lower()}@example.com"
        name = f"{given} {surname}" if " " in value.key else given if value.key in lists.given else surname
        return name.lower() if written.islower() else name.upper() if written.isupper() else name


@dataclass(frozen=True)
class Withheld:
    """The personal values of a corpus that was trained on as it is, so that text which repeats one can be left out."""

    keys: frozenset[str]

    @classmethod
    def of(cls, shards: Sequence[Location], map_shards: MapShards) -> Self:
        census = Census.of(shards, map_shards)
        found = map_shards(_emails_and_numbers, shards)
        return cls(census.rare_names.union(census.rare_words, *found))

    def occur_in(self, text: str) -> bool:
        words = lower_words(text)
        runs = (" ".join(words[at : at + size]) for size in range(1, _LONGEST_NAME + 1) for at in range(len(words)))
        return not self.keys.isdisjoint([*runs, *(value.key for value in emails_and_numbers(text))])

    def redrawn(self, lines: list[str], draw: Callable[[int, int], list[str]]) -> list[str]:
        """The lines, with a new one for each that has a value. `draw` takes a count and the attempt's number."""
        lines, places = list(lines), list(range(len(lines)))
        for attempt in range(_ATTEMPTS):
            if not (places := [place for place in places if self.occur_in(lines[place])]):
                return lines
            for place, line in zip(places, draw(len(places), attempt), strict=True):
                lines[place] = line
        raise RunFailedError(
            "Nearly all of this model's samples repeat a personal value of its training text. Train it again with "
            "--set corpus.personal=replace, or for public text, with --keep-personal."
        )


def describe_personal(counts: Mapping[str, int]) -> str:
    nouns = {"emails": "e-mail addresses", "numbers": "long numbers", "names": "rare names"}
    return ", ".join(f"{count:,} {nouns[kind]}" for kind, count in counts.items())


def _sentences(shard: Location) -> Iterable[str]:
    return {text for column in read_shard(shard, ["text", "given"]).columns for text in column.drop_null().to_pylist()}


def _count_words(shard: Location) -> tuple[Counter[str], Counter[str]]:
    """How many sentences have each word in lower case, and how many have it in any case."""
    lower, every = Counter[str](), Counter[str]()
    for text in _sentences(shard):
        words = set(WORD.findall(text.lower() if is_uncased(text) else text))
        lower.update(word for word in words if word.islower())
        every.update({word.lower() for word in words})
    return lower, every


def _count_names(ordinary: frozenset[str], shard: Location) -> Counter[str]:
    return Counter(key for text in _sentences(shard) for key in {name.key for name in names(text, ordinary)})


def _emails_and_numbers(shard: Location) -> set[str]:
    return {value.key for text in _sentences(shard) for value in emails_and_numbers(text)}
