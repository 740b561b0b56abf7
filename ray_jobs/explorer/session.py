"""What the page can ask of a model. Calls take turns, since the model serves one at a time."""

import secrets
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlo_core import OutlineModel
from nlo_core.corpus.shards import sample_column, sample_rows, vector_matrix
from nlo_core.corpus.text import clean
from nlo_core.decoders.loading import stored_kind
from nlo_core.errors import NloError, last_line
from nlo_core.evaluation.projection import Projection, missed, vector_at
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.metrics.moments import cosines
from nlo_core.networks.conditions import Steering, draw_labels
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part

REAL_POINTS, GENERATED_POINTS, _SLOW_GENERATED_POINTS = 18_000, 2000, 500
_AT_ONCE, _NEAREST, _PATH_STEPS = 100, 5, 11

Json = dict[str, Any]


@dataclass(frozen=True)
class Map:
    """The training sentences come first, and then the generated ones."""

    texts: list[str]
    labels: list[str | None]
    real: int
    vectors: Tensor
    """The training sentences' vectors, in the decoder's units."""
    projection: Projection
    places: np.ndarray
    directions: Tensor
    """Of the training sentences' vectors as the encoder gives them, for looking up the nearest."""


class Session:
    def __init__(self, run: str, device: str) -> None:
        self._model, self._name = OutlineModel.load(run, device=device), Location.parse(run).name
        self._outlines, self._plan = self._model._outlines, RunFolder(Location.parse(run)).plan_with_text()
        self._can_encode = self._outlines.can_encode
        self._turn = threading.Lock()
        self._map: Map | None = None
        self._progress: Json = {"doing": "Reading the training sentences", "share": 0}

    def about(self) -> Json:
        """`lacks` says, for each thing that this model cannot do, why not."""
        lacks = {}
        if not self._model.labels:
            lacks["labels"] = "This model was trained without labels, so there is none to colour by or to ask for."
        if not self._can_encode:
            lacks["encoder"] = (
                "This model was trained on ready-made vectors, so it cannot read a sentence that you type."
            )
        if self._plan is None:
            lacks["text"] = (
                "This is a bare model folder with no training text, so the map has generated sentences only."
            )
        return {
            "name": self._name,
            "labels": self._model.labels,
            "lacks": lacks,
            "ready": self._map is not None,
        } | self._progress

    def build_map(self) -> None:
        """Runs beside the server. Other calls get a turn between its batches."""
        try:
            self._map = self._built_map()
        except Exception as error:  # on a thread, nobody would see it; the page shows it in the map's place
            self._progress = {"error": f"Cannot make the map: {last_line(error)}"}

    def points(self) -> Json:
        whole = self._ready()
        lost = missed(whole.places[: whole.real], whole.places[whole.real :]) if whole.real else np.empty(0)
        x, y = whole.places.astype(float).round(4).T.tolist()
        return {
            "x": x,
            "y": y,
            "texts": whole.texts,
            "labels": whole.labels,
            "real": whole.real,
            "missed": np.flatnonzero(lost).tolist(),
        }

    def decode_at(self, x: float, y: float) -> Json:
        whole = self._ready()
        vector = vector_at((x, y), whole.places, whole.vectors)[None]
        with self._turn:
            (text,) = self._outlines.sampler.write(vector, Strategy(), torch.Generator())
        return {"text": text, "nearest": self._nearest(self._outlines.transform.undo(vector))}

    def read(self, sentence: str, distance: float) -> Json:
        if not clean(sentence):
            raise NloError("Type a sentence first.")
        with self._turn:
            vector = self._model.encode([sentence])
            (text,) = self._model.decode(vector)
            (similarity,) = cosines(vector, self._model.encode([text])).tolist()
            (variants,) = self._model.paraphrase([sentence], 5, distance=distance, candidates=5)
        found = {"text": text, "similarity": similarity, "paraphrases": variants, "place": self._places(vector)[0]}
        return found | {"nearest": self._nearest(torch.from_numpy(vector))}

    def between(self, start: str, end: str) -> Json:
        with self._turn:
            texts = self._model.interpolate(start, end, method="linear", steps=_PATH_STEPS)
            return {"texts": texts, "places": self._places(self._model.encode(texts))}

    def sample(self, count: int, label: str | None, temperature: float) -> Json:
        """With no label asked for, one is drawn for each sentence, so that every row can be saved with its own."""
        seed = secrets.randbits(32)
        labels = [label] * count if label else self._drawn_labels(count, seed)
        with self._turn:
            texts = self._outlines.sample(count, Strategy(temperature), seed, Steering(labels))
        return {"rows": [{"text": text, "label": labels[row] if labels else None} for row, text in enumerate(texts)]}

    def _drawn_labels(self, count: int, seed: int) -> list[str]:
        """Draw labels in their shares of the training text."""
        if not (labels := self._model.labels):
            return []
        counts = getattr(self._outlines.prior.prior, "label_counts", torch.ones(len(labels)))
        return [labels[at] for at in draw_labels(counts, count, torch.Generator().manual_seed(seed), None).tolist()]

    def _built_map(self) -> Map:
        outlines, texts, labels, raw = self._outlines, [], [], torch.empty(0, self._model.width)
        if plan := self._plan:
            rows = sample_rows(plan.corpus.folder, "train", ["text", "label"], REAL_POINTS, 0)
            texts, labels = rows["text"].to_pylist(), rows["label"].to_pylist()
            raw = torch.from_numpy(
                vector_matrix(sample_column(plan.vectors.folder, "train", "vector", REAL_POINTS, 0))
            ).float()
        slow = stored_kind(Part.open(self._model._folder.part("decoder"))).outside_data
        wanted, blocks = _SLOW_GENERATED_POINTS if slow else GENERATED_POINTS, [outlines.transform(raw)]
        for seed, done in enumerate(range(0, wanted, _AT_ONCE)):
            self._progress = {"doing": "Writing sentences for the map", "share": 0.6 * done / wanted}
            asked = self._drawn_labels(_AT_ONCE, seed)
            with self._turn:
                written = outlines.sample(_AT_ONCE, Strategy(DEFAULT_TEMPERATURE), seed, Steering(asked))
                # Encoded from their text where that can be done, so that the map shows what was really written.
                blocks.append(
                    outlines.vectors(written)
                    if self._can_encode
                    else outlines.draw(_AT_ONCE, seed, Steering(asked)).cpu()
                )
            texts += written
            labels += asked if asked else [None for _ in written]
        self._progress = {"doing": "Laying out the map", "share": 0.6}
        projection = Projection(vectors := torch.cat(blocks))
        return Map(texts, labels, len(raw), vectors, projection, projection.place(vectors), F.normalize(raw))

    def _ready(self) -> Map:
        if self._map is None:
            raise NloError(self._progress.get("error", "The map is not ready yet."))
        return self._map

    def _places(self, vectors: np.ndarray) -> list[Any]:
        if self._map is None:
            return [None] * len(vectors)
        return list(self._map.projection.place(self._outlines.transform(torch.from_numpy(vectors))).tolist())

    def _nearest(self, vector: Tensor) -> list[Json]:
        """Among the training sentences on the map."""
        if (whole := self._map) is None:
            return []
        best = (whole.directions @ F.normalize(vector)[0]).topk(min(10 * _NEAREST, whole.real))
        found = {
            whole.texts[row]: {"label": whole.labels[row], "similarity": value}
            for value, row in zip(*(each.tolist() for each in best), strict=True)
        }
        return [{"text": text} | rest for text, rest in found.items()][:_NEAREST]
