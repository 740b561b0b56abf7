"""A file of word vectors: GloVe's text, word2vec's or fastText's text, or word2vec's binary form."""

import io
import itertools
from collections.abc import Iterator

import numpy as np

from nlo_core.corpus.reading.files import File
from nlo_core.errors import NloError
from nlo_core.storage.location import Location

_MAX_WORD_BYTES = 1000


def read_word_vectors(location: Location, limit: int) -> tuple[list[str], np.ndarray]:
    """The first `limit` words, which in published files are the commonest, and their vectors."""
    file = File(location, str(location), location.size())
    entries = list(itertools.islice(_binary(file) if file.suffix == ".bin" else _text(file), limit))
    if len(entries) < 2:
        raise NloError(f"{file.shown} has fewer than two word vectors.")
    for word, vector in entries:
        if not np.isfinite(vector).all():
            raise file.error(f"The word {word!r}", "has a value that is not finite")
    return [word for word, _ in entries], np.stack([vector for _, vector in entries])


def _text(file: File) -> Iterator[tuple[str, np.ndarray]]:
    width = 0
    for number, line in enumerate(file.lines(), 1):
        cells = [cell for cell in line.rstrip("\r\n").replace("\t", " ").split(" ") if cell]
        if not cells or (not width and len(cells) == 2 and all(map(str.isdecimal, cells))):  # word2vec's header
            continue
        width = width or len(cells) - 1
        try:
            vector = np.array(cells[-width:], np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        # A few of GloVe's words have spaces in them. More numbers than the first line has are an error all the same.
        if not 0 < width == len(vector) < len(cells) or (len(cells) > width + 1 and _is_fraction(cells[-width - 1])):
            wanted = f"{width} numbers, as the first is" if number > 1 and width else "numbers"
            raise file.error(f"Line {number:,}", f"is not a word and its {wanted}, with spaces between them")
        yield " ".join(cells[:-width]), vector


def _is_fraction(cell: str) -> bool:
    return "." in cell and cell.lstrip("-").replace(".", "", 1).isdecimal()


def _binary(file: File) -> Iterator[tuple[str, np.ndarray]]:
    with file.opened() as raw:
        stream = io.BufferedReader(raw)  # type: ignore[type-var]
        header = stream.readline(100).split()
        if len(header) != 2 or not all(map(bytes.isdigit, header)):
            raise NloError(f"{file.shown} is not in word2vec's binary format. Of fastText's files, give the .vec one.")
        count, width = map(int, header)
        for number in range(count):
            letters = itertools.islice(iter(lambda: stream.read(1), b" "), _MAX_WORD_BYTES)
            word, values = b"".join(letters).lstrip(b"\n"), stream.read(4 * width)
            if len(values) < 4 * width:
                raise NloError(f"{file.shown} is cut short, after {number:,} of its {count:,} words.")
            yield word.decode(errors="replace"), np.frombuffer(values, "<f4")  # word2vec cuts long words anywhere
