"""The one filter that keeps personal values out of generated text, and out of the sentences that a report shows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from nlo_core.corpus.personal.names import PIECE, NameRule
from nlo_core.corpus.personal.values import INVENTED_EMAILS, Value, find_values, with_values_alike
from nlo_core.corpus.shards import training_sentences
from nlo_core.corpus.text_arrays import cut_by_token
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

PART = "filter"
"""The filter's name among a model's parts."""
PLACEHOLDERS = {"names": "[name]", "emails": "[address]", "numbers": "[number]"}

_MOST_SENTENCES = 1_000_000
"""A larger corpus is sampled. Its names then look rarer than they are, so the filter errs towards refusing."""
_REDRAWS = 10
_WITH_AT_SIGN = regex.compile(r"\w[\w.+-]*@\w*(?:[.-]\w+)*")


class Samples(NamedTuple):
    """Generated lines that have passed the filter."""

    lines: list[str]
    refused: int
    """How many of the first draws the filter refused."""
    copy_rate: float | None = None
    """The share of the first draws that were copies, if the model draws those again."""


@dataclass(frozen=True)
class OutputFilter:
    """Refuses text that has an e-mail address, a phone, card or account number, or a name that is rare in the corpus.

    Where a method takes `sources`, those are the caller's own inputs, one for each text. A value that its source has is
    the caller's, and is never refused.
    """

    names: NameRule | None
    """`None` turns the whole filter off."""
    invented_numbers: bool = False
    """Whether the only numbers that the model has learnt are invented ones, which it may then write."""

    @classmethod
    def fit(cls, corpus: Location, invented_numbers: bool = False) -> Self:
        """Fit the filter to the training split in the folder of a `corpus` stage."""
        sentences = with_values_alike(pa.array(training_sentences(corpus, _MOST_SENTENCES), pa.string())).unique()
        return cls(NameRule.fit(sentences), invented_numbers)

    def save(self, folder: Location) -> None:
        assert self.names is not None
        self.names.save(folder)
        save_part(folder, PART, {"invented_numbers": self.invented_numbers})

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls(NameRule.load(folder), Part.open(folder).config["invented_numbers"])

    @property
    def for_real_text(self) -> Self:
        """This filter for sentences that the model did not write, whose numbers may be real."""
        return replace(self, invented_numbers=False)

    def refused_values(self, texts: Sequence[str], sources: Sequence[str] = ()) -> dict[int, list[Value]]:
        """What may not be shown, by the row of the text that has it. Every other method decides through this one."""
        if self.names is None:
            return {}
        array, found = pa.array(texts, pa.string()), defaultdict[int, list[Value]](list)
        for row, text, values in chain(find_values(array), _broken_addresses(array)):
            for value in values:
                written = text[value.start : value.end]
                invented = written.lower() in INVENTED_EMAILS if value.kind == "emails" else self.invented_numbers
                if not invented and not (sources and _squeezed(written) in _squeezed(sources[row])):
                    found[row].append(value)
        for row, first, last in self.names.find(array):
            pieces = list(PIECE.finditer(texts[row]))
            words = {pieces[first][0].lower(), pieces[last][0].lower()}
            if not (sources and words <= {word.lower() for word in PIECE.findall(sources[row])}):
                found[row].append(Value("names", pieces[first].start(), pieces[last].end()))
        return dict(found)

    def passes(self, texts: Sequence[str], sources: Sequence[str] = ()) -> list[bool]:
        refused = self.refused_values(texts, sources)
        return [row not in refused for row in range(len(texts))]

    def redacted(self, texts: Sequence[str], sources: Sequence[str] = ()) -> list[str]:
        """The texts with a placeholder for each refused value. This is for text that cannot be drawn again."""
        lines = list(texts)
        for row, values in self.refused_values(texts, sources).items():
            kept, end = "", 0
            for value in sorted(values, key=lambda value: value.start):
                if value.start >= end:
                    kept += texts[row][end : value.start] + PLACEHOLDERS[value.kind]
                end = max(end, value.end)
            lines[row] = kept + texts[row][end:]
        return lines

    def redrawn(
        self, lines: Sequence[str], redraw: Callable[[list[int], int], list[str]], sources: Sequence[str] = ()
    ) -> Samples:
        """The lines, with a new one for each that is refused. One that is refused again and again is redacted.

        `redraw` takes the rows to draw again, and the number of the attempt.
        """
        lines = list(lines)
        rows = sorted(self.refused_values(lines, sources))
        refused = len(rows)
        for attempt in range(_REDRAWS):
            if not rows:
                break
            drawn, own = redraw(rows, attempt), [sources[row] for row in rows] if sources else []
            for row, line in zip(rows, self.redacted(drawn, own), strict=True):
                lines[row] = line
            rows = [row for row, line in zip(rows, drawn, strict=True) if lines[row] != line]
        return Samples(lines, refused)

    def without_refused_words(self, sentences: list[str]) -> list[str]:
        """The sentences without their refused values, and without the rare words of those, wherever else they stand.

        A vocabulary that is fitted to the result spells none of them out.
        """
        if self.names is None or not (refused := self.refused_values(sentences)):
            return sentences
        remaining, words = list(sentences), set[str]()
        for row, values in refused.items():
            for kind, start, end in values:
                words.update(word.lower() for word in PIECE.findall(sentences[row][start:end]) if len(word) > 1)
                if kind != "names":
                    remaining[row] = remaining[row][:start] + " " * (end - start) + remaining[row][end:]
        words -= self.names.common

        def keep(tokens: list[str]) -> pa.ListArray:
            kept = np.array(
                [bool(token) and words.isdisjoint(map(str.lower, PIECE.findall(token))) for token in tokens]
            )
            return pa.ListArray.from_arrays(np.append(0, kept.cumsum()).astype(np.int32), pa.array(tokens).filter(kept))

        return list(pc.binary_join(cut_by_token(pa.array(remaining, pa.string()), keep), " ").to_pylist())


NO_FILTER = OutputFilter(None)


def corpus_filter(corpus: Location) -> OutputFilter:
    """The filter in the folder of a `corpus` stage. A corpus that keeps its personal values has none."""
    return OutputFilter.load(corpus / "part") if (corpus / "part").is_folder() else NO_FILTER


def vocabulary_sentences(corpus: Location, count: int) -> list[str]:
    """At most `count` training rows' sentences, for fitting a list of words or subwords that the model will store."""
    return corpus_filter(corpus).without_refused_words(training_sentences(corpus, count))


def _broken_addresses(texts: pa.Array) -> Iterator[tuple[int, str, list[Value]]]:
    """Yield words with an at sign inside, as `find_values` would. A model may get only an address's start right."""
    for row in np.flatnonzero(pc.match_substring(texts, "@")).tolist():
        text = texts[row].as_py()
        yield row, text, [Value("emails", *match.span()) for match in _WITH_AT_SIGN.finditer(text)]


def _squeezed(text: str) -> str:
    """The text's letters and digits in lower case, so that a value is known however it is spaced."""
    return "".join(filter(str.isalnum, text.lower()))
