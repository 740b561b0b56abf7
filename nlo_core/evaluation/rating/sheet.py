"""The sheet that raters fill in, and the key that says which system wrote which side."""

import csv
import io
from collections.abc import Mapping
from typing import Literal, Self

from pydantic import BaseModel

from nlo_core.corpus.spreadsheets import inert
from nlo_core.corpus.text import hash_text
from nlo_core.errors import NloError
from nlo_core.settings.seeds import random_stream
from nlo_core.storage.location import Location

KEY_VERSION = 1
QUESTIONS = {"grammaticality": ("A", "B", "tie"), "topicality": ("A", "B", "tie"), "overall": ("A", "B")}
_LETTERS = "bcdfghjklmnpqrstvwxz"  # of which a spreadsheet can make no date or number


class Key(BaseModel):
    format: Literal["nlo-ab-key"]
    version: int
    systems: tuple[str, str]
    items: dict[str, Literal["A", "B"]]
    """The side that the first system is on."""

    @classmethod
    def read(cls, file: Location) -> Self:
        if not file.is_file():
            raise NloError(f"There is no key at {file}.")
        try:
            header = file.read_json()
            if header["version"] > KEY_VERSION:
                raise NloError(f"{file} was written by a later release of nlo. Upgrade nlo to read it.")
            return cls.model_validate(header)
        except (ValueError, KeyError, TypeError) as error:
            raise NloError(f"{file} is not a key that `nlo ab` wrote.") from error


def heading(question: str) -> str:
    return f"{question} ({'/'.join(QUESTIONS[question])})"


def make_sheet(samples: Mapping[str, list[str]], seed: int) -> tuple[bytes, Key]:
    """CSV for two systems' samples. Each system is on the left in half of the rows."""
    (first, ours), (second, theirs) = samples.items()
    rng = random_stream(seed, "sheet")
    # Item names belong to one sheet, so that the wrong key is noticed.
    name = "".join(random_stream(hash_text(repr((samples, seed))), "name").choice(list(_LETTERS), 6))
    key = Key(format="nlo-ab-key", version=KEY_VERSION, systems=(first, second), items={})
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL)
    writer.writerow(["item", "sentence A", "sentence B", *map(heading, QUESTIONS)])
    swaps = (rng.permutation(len(ours)) + rng.integers(2)) % 2
    for number, (swap, *pair) in enumerate(zip(swaps, ours, theirs, strict=True), 1):
        key.items[item := f"{name}-{number}"] = "B" if swap else "A"
        writer.writerow([item, *map(inert, pair[::-1] if swap else pair), *[""] * len(QUESTIONS)])
    return text.getvalue().encode("utf-8-sig"), key  # without the mark, Excel takes it for another encoding
