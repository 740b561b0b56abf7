"""Variants of a sentence: the text of outlines near its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nlo_core.corpus.text import wording
from nlo_core.errors import NloError
from nlo_core.generation.candidates import rank_candidates
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.networks.conditions import Steering
from nlo_core.search.budget import check_candidates
from nlo_core.settings.seeds import derive_seed

MAX_VARIANTS, MAX_DISTANCE = 100, 10
DEFAULT_DISTANCE, DEFAULT_SHIFT, DEFAULT_CANDIDATES = 0.3, 1.0, 9
_ATTEMPTS = 4
_CENTRE_ROWS = 4096
_OUTLINES_AT_ONCE = 8192


@dataclass(frozen=True)
class Variation:
    """How many variants of a sentence are wanted, and how far from it they may be."""

    count: int
    distance: float = DEFAULT_DISTANCE
    """How far to go from the sentence's outline, where 1 is as far as a typical outline lies from their centre."""
    label: str | None = None
    shift: float = DEFAULT_SHIFT
    """1 moves an outline level with the label's centre, along the axis that sets the label apart."""
    candidates: int = DEFAULT_CANDIDATES
    min_similarity: float | None = None
    """The least cosine between the encoder's vectors of a variant and of its sentence."""

    def __post_init__(self) -> None:
        if not 1 <= self.count <= MAX_VARIANTS:
            raise NloError(f"The number of variants must be from 1 to {MAX_VARIANTS}; got {self.count}.")
        for name, value in (("distance", self.distance), ("shift", self.shift)):
            if not 0 <= value <= MAX_DISTANCE:
                raise NloError(f"The {name} must be from 0 to {MAX_DISTANCE}; got {value}.")
        check_candidates(self.candidates)
        if self.min_similarity is not None and not -1 <= self.min_similarity <= 1:
            raise NloError(f"The least similarity is a cosine, from -1 to 1; got {self.min_similarity}.")


def paraphrase(outlines: Outlines, sentences: Sequence[str], variation: Variation, seed: int) -> list[list[str]]:
    """Variants that differ from their sentence and from each other in more than case, spacing and punctuation.

    There are fewer than were asked for if the decoder finds no more at that distance.
    """
    generator = torch.Generator().manual_seed(derive_seed(seed, "paraphrase"))
    axis = None if variation.label is None else LabelAxis.of(outlines, variation.label)
    variants: list[list[str]] = []
    size = _OUTLINES_AT_ONCE // variation.count
    for start in range(0, len(sentences), size):
        centres = outlines.vectors(some := sentences[start : start + size])
        centres = axis.shifted(centres, variation.shift) if axis else centres
        variants += _around(outlines, centres, some, variation, generator)
    return variants


def _around(
    outlines: Outlines, centres: Tensor, originals: Sequence[str], variation: Variation, generator: torch.Generator
) -> list[list[str]]:
    variants: list[list[str]] = [[] for _ in originals]
    taken = [{wording(original)} for original in originals]
    for _ in range(_ATTEMPTS):
        rows = [row for row, kept in enumerate(variants) for _ in range(variation.count - len(kept))]
        targets = centres[rows] + _offsets(outlines, len(rows), variation.distance, generator)
        rankings = rank_candidates(outlines, outlines.paraphraser, targets, variation.candidates, Strategy(), generator)
        rankings = _passing(outlines, [originals[row] for row in rows], rankings)
        if variation.min_similarity is not None and rows:
            rankings = _similar(outlines, [originals[row] for row in rows], rankings, variation.min_similarity)
        for row, ranking in zip(rows, rankings, strict=True):
            if new := next((each for each in ranking if wording(each) not in taken[row]), None):
                taken[row].add(wording(new))
                variants[row].append(new)
    return variants


def _passing(outlines: Outlines, originals: list[str], rankings: list[list[str]]) -> list[list[str]]:
    """The candidates that pass the model's filter. Each may have the personal values of its own original."""
    texts = [text for ranking in rankings for text in ranking]
    sources = [original for original, ranking in zip(originals, rankings, strict=True) for _ in ranking]
    passes = iter(outlines.filter.passes(texts, sources))
    return [[text for text in ranking if next(passes)] for ranking in rankings]


def _similar(outlines: Outlines, originals: list[str], rankings: list[list[str]], least: float) -> list[list[str]]:
    texts = list(dict.fromkeys([*originals, *(text for ranking in rankings for text in ranking)]))
    units = dict(
        zip(texts, torch.nn.functional.normalize(torch.from_numpy(outlines.encoder.encode(texts))), strict=True)
    )
    return [
        [text for text in ranking if units[text] @ units[original] >= least]
        for original, ranking in zip(originals, rankings, strict=True)
    ]


def _offsets(outlines: Outlines, count: int, distance: float, generator: torch.Generator) -> Tensor:
    """Random offsets of one length, in the directions in which real outlines vary."""
    root = outlines.gaussian.root.cpu()
    directions = torch.randn(count, len(root), generator=generator) @ root
    return directions * (distance * root.norm() / directions.norm(dim=1, keepdim=True))


@dataclass(frozen=True)
class LabelAxis:
    centre: Tensor
    direction: Tensor

    @classmethod
    def of(cls, outlines: Outlines, label: str) -> "LabelAxis":
        """The direction from the mean of the other labels' outlines to this one's, both as the prior draws them."""
        outlines.prior.controls.check(Steering([label]), "outlines")
        if outlines.prior.controls.given:
            raise NloError("This model's labels describe pairs, so one sentence cannot be shifted toward them.")
        others = [other for other in outlines.prior.controls.labels if other != label]
        centre = outlines.draw(_CENTRE_ROWS, 0, Steering([label])).mean(0).cpu()
        asked = (others * math.ceil(_CENTRE_ROWS / len(others)))[:_CENTRE_ROWS]
        difference = centre - outlines.draw(_CENTRE_ROWS, 0, Steering(asked)).mean(0).cpu()
        return cls(centre, torch.nn.functional.normalize(difference, dim=0))

    def shifted(self, vectors: Tensor, shift: float) -> Tensor:
        """A vector that is past the centre already stays where it is."""
        gaps = ((self.centre - vectors) @ self.direction).clamp(min=0)
        return vectors + shift * gaps.unsqueeze(1) * self.direction
