"""The search by edits and the hub encoder that carries it, against `SentenceTransformer.encode` on the same cores."""

from collections.abc import Iterator

import numpy as np

from benchmarks.speed.timing import SHARE, TIMES, Row, race
from benchmarks.speed.workload import Workload
from nlo_core import Inverter
from nlo_core.corpus.reading.source import Source
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.metrics.moments import cosines
from nlo_core.search.encoder import SearchEncoder

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_SENTENCES, _VECTORS, _BUDGET, _ROUNDS = 1024, 8, 600, 5


def search(workload: Workload) -> Iterator[Row]:
    from sentence_transformers import SentenceTransformer

    library, ours = (
        SentenceTransformer(_ENCODER, device=str(workload.device)),
        HubEncoder.named(_ENCODER, workload.device),
    )
    texts = next(Source(*workload.files).arrays())[:_SENTENCES].to_pylist()
    ways = {"in float32": ours.encode} | ({"in bfloat16": ours.approximate} if ours.can_approximate else {})
    for name, encode in ways.items():
        slow, fast = race(lambda: len(library.encode(texts)), lambda encode=encode: len(encode(texts)), rounds=3)  # type: ignore[misc]
        least = float(cosines(library.encode(texts), encode(texts)).min())
        measured = f"{fast:,.0f} against {slow:,.0f} sentences/s, least cosine {least:.4f}"
        yield Row(f"hub encoder {name}", measured, fast / slow, TIMES, 1.5)

    batches: list[list[str]] = []

    class Recording(SearchEncoder):
        def quickly(self, texts: list[str]) -> np.ndarray:
            batches.append(texts)
            return super().quickly(texts)

    inverter = Inverter(Recording.of_hub_encoder(ours, workload.device))
    inverter.prepare()
    # Each round has vectors of its own, so that the search cannot gain from having seen them.
    groups = iter(np.split(ours.encode(texts[: _ROUNDS * _VECTORS]), _ROUNDS))

    def search_a_group() -> float:
        batches.clear()
        return sum(found.calls for found in inverter.search(next(groups), _BUDGET))

    def encode_its_batches() -> float:
        return sum(len(library.encode(batch)) for batch in batches)

    searching, alone = race(search_a_group, encode_its_batches, rounds=_ROUNDS, warm_up=False)
    measured = f"{searching:,.0f} against {alone:,.0f} calls/s"
    yield Row("search by edits", measured, searching / alone, SHARE, 0.8)
