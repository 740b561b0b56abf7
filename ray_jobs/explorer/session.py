"""What the page can ask of a model. Calls take turns, since the model serves one at a time."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nlo_core import OutlineModel
from nlo_core.corpus.text import clean
from nlo_core.decoders.loading import stored_kind
from nlo_core.errors import NloError, last_line
from nlo_core.evaluation.projection import Projection, missed, vector_at
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.kernels.devices import pick_device
from nlo_core.metrics.moments import cosines
from nlo_core.networks.conditions import Steering, draw_labels
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.search.search import Recovered
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.parts import Part
from ray_jobs.explorer.training_text import COLUMNS, Filter, TrainingText

REAL_POINTS, GENERATED_POINTS, _SLOW_GENERATED_POINTS = 30_000, 2000, 500
_AT_ONCE, _NEAREST, _LISTED, _PATH_STEPS = 100, 5, 5, 11
_WRITING_SHARE = 0.6
"""The share of the progress bar that writing the map's sentences takes. Laying them out takes the rest."""

Json = dict[str, Any]


@dataclass(frozen=True)
class Map:
    """The sentences that the page plots: a sample of the training ones, followed by generated ones."""

    sentences: pa.Table
    real: int
    """How many are training sentences."""
    vectors: Tensor
    """(sentences, width), in the decoder's units."""
    projection: Projection
    places: np.ndarray


class Session:
    """One opened model and its map. Each public method answers one kind of request from the page."""

    def __init__(self, run: str, device: str, keep_personal: bool = False) -> None:
        self._run = Location.parse(run)
        folder = ModelFolder.open(self._run)
        # The map is made of vectors in the decoder's units, which only `Outlines` deals in.
        self._outlines = Outlines.of(folder, pick_device(device), keep_personal=keep_personal)
        self._model = OutlineModel(folder, self._outlines, self._run)
        self._filter = self._outlines.filter
        self._can_encode = self._model.can_encode
        plan = RunFolder(self._run).plan_with_text()
        self._training = TrainingText(plan.corpus.folder, plan.vectors.folder) if plan else None
        self._turn = threading.Lock()
        self._map: Map | None = None
        self._progress: Json = {"doing": "Reading the training sentences", "share": 0}

    def about(self) -> Json:
        """Describe the model. `lacks` says, for each thing that this model cannot do, why not."""
        lacks = {}
        if not self._model.labels:
            lacks["labels"] = "This model was trained without labels, so there is none to colour by or to ask for."
        if not self._can_encode:
            lacks["encoder"] = (
                "This model was trained on ready-made vectors, so it cannot read a sentence that you type."
            )
        if self._training is None:
            lacks["text"] = (
                "This is a bare model folder with no training text, so the map has generated sentences only."
            )
        return {
            "name": self._run.name,
            "folder": str(self._run),
            "training": self._training.size if self._training else 0,
            "labels": self._model.labels,
            "lacks": lacks,
            "ready": self._map is not None,
        } | self._progress

    def build_map(self) -> None:
        """Build the map, on a thread beside the server. Other calls get a turn between its batches."""
        try:
            self._map = self._built_map()
        except Exception as error:  # on a thread, nobody would see it; the page shows it in the map's place
            self._progress = {"failure": f"Cannot make the map: {last_line(error)}"}

    def points(self) -> Json:
        whole = self._ready()
        lost = missed(whole.places[: whole.real], whole.places[whole.real :]) if whole.real else np.empty(0)
        x, y = whole.places.astype(float).round(4).T.tolist()
        return {
            "x": x,
            "y": y,
            "texts": whole.sentences["text"].to_pylist(),
            "labels": whole.sentences["label"].to_pylist(),
            "real": whole.real,
            "missed": np.flatnonzero(lost).tolist(),
        }

    def find(self, query: str, label: str | None, training: bool, generated: bool) -> Json:
        """Search the kinds of sentence that are asked for.

        `rows` are the matches on the map. The counts and the `listed` matches are from all training sentences.
        """
        whole, wanted = self._ready(), Filter(clean(query), label)
        rows, listed = wanted.rows(whole.sentences), _LISTED if wanted.query else 0
        rows = rows[np.where(rows < whole.real, training, generated)]
        count, first = self._training.matches(wanted, listed) if self._training and training else (0, [])
        for row in first:
            row |= {"kind": "training", "place": self._places(row.pop("vector")[None].numpy())[0]}
        written = rows[rows >= whole.real]
        for at, row in zip(written, whole.sentences.take(written[:listed]).to_pylist(), strict=False):
            first.append(row | {"kind": "generated", "place": whole.places[at].tolist()})
        return {"rows": rows.tolist(), "training": count, "generated": len(written), "listed": first[:_LISTED]}

    def decode_at(self, x: float, y: float) -> Json:
        whole = self._ready()
        vector = vector_at((x, y), whole.places, whole.vectors)[None]
        with self._turn:
            (text,) = self._filter.redacted(self._outlines.sampler.write(vector, Strategy(), torch.Generator()))
        return {"text": text, "nearest": self._nearest(self._outlines.transform.undo(vector))}

    def read(self, sentence: str, distance: float) -> Json:
        warning = self._checked(sentence)
        with self._turn:
            vector = self._model.encode([sentence])
            (text,) = self._filter.redacted(self._model.decode(vector), [sentence])
            (similarity,) = cosines(vector, self._model.encode([text])).tolist()
            (variants,) = self._model.paraphrase([sentence], 5, distance=distance, candidates=5)
        answer = {"text": text, "similarity": similarity, "paraphrases": variants, "place": self._places(vector)[0]}
        return answer | {"nearest": self._nearest(torch.from_numpy(vector)), "warning": warning}

    def between(self, start: str, end: str) -> Json:
        warning = self._checked(start, end)
        with self._turn:
            texts = self._model.interpolate(start, end, method="linear", steps=_PATH_STEPS)
            return {"texts": texts, "places": self._places(self._model.encode(texts)), "warning": warning}

    def recover(self, sentence: str, budget: int, guesses: bool, tell: Callable[[Json], bool]) -> None:
        """Search by edits for the text of a sentence's vector. The search is given only the vector.

        `tell` gets the best text after each round, with the `earlier` best ones, and ends the search by returning true.
        """
        warning, improvements = self._checked(sentence), list[Json]()

        def report(best: Recovered, done: bool) -> bool:
            if not improvements or improvements[-1]["text"] != best.text:
                improvements.append(asdict(best))
            return tell(asdict(best) | {"earlier": improvements[:-1], "done": done, "warning": warning})

        def after_round(row: int, best: Recovered) -> bool:
            self._turn.release()  # a search may take minutes, so other calls get a turn between its rounds
            time.sleep(0.001)
            self._turn.acquire()
            return report(best, done=False)

        with self._turn:
            vector = self._model.encode([sentence])
            (result,) = self._model.search(vector, budget, guesses=guesses, on_round=after_round)
        report(result, done=True)

    def sample(self, count: int, label: str | None, temperature: float) -> Json:
        """With no label asked for, one is drawn for each sentence, so that every row can be saved with its own."""
        labels: Sequence[str | None] = [] if label else self._drawn_labels(count, secrets.randbits(32))
        labels = labels or [label or None] * count
        with self._turn:
            texts = {
                each: self._model.sample(number, temperature=temperature, label=each)
                for each, number in Counter(labels).items()
            }
        return {"rows": [{"text": texts[each].pop(), "label": each} for each in labels]}

    def _checked(self, *sentences: str) -> str | None:
        """Refuse an empty sentence, and return a warning if the model cannot read one."""
        if not all(map(clean, sentences)):
            raise NloError("Type a sentence first.")
        return self._model.warning_for_sentences(sentences)

    def _drawn_labels(self, count: int, seed: int) -> list[str]:
        """Draw labels in their shares of the training text."""
        if not (labels := self._model.labels):
            return []
        counts = getattr(self._outlines.prior.prior, "label_counts", torch.ones(len(labels)))
        return [labels[at] for at in draw_labels(counts, count, torch.Generator().manual_seed(seed), None).tolist()]

    def _built_map(self) -> Map:
        outlines, sentences, raw = self._outlines, COLUMNS.empty_table(), torch.empty(0, self._model.width)
        if self._training:
            sentences, raw = self._training.sample(REAL_POINTS)
        slow = stored_kind(Part.open(self._model.folder.part("decoder"))).outside_data
        wanted, blocks = _SLOW_GENERATED_POINTS if slow else GENERATED_POINTS, [outlines.transform(raw)]
        for seed, done in enumerate(range(0, wanted, _AT_ONCE)):
            self._progress = {"doing": "Writing sentences for the map", "share": _WRITING_SHARE * done / wanted}
            asked = self._drawn_labels(_AT_ONCE, seed)
            with self._turn:
                written = outlines.sample(_AT_ONCE, Strategy(DEFAULT_TEMPERATURE), seed, Steering(asked))
                # Encoded from their text where that can be done, so that the map shows what was really written.
                blocks.append(
                    outlines.vectors(written)
                    if self._can_encode
                    else outlines.draw(_AT_ONCE, seed, Steering(asked)).cpu()
                )
            rows = [{"text": text, "label": label} for text, label in zip_longest(written, asked)]
            sentences = pa.concat_tables([sentences, pa.Table.from_pylist(rows, COLUMNS)])
        self._progress = {"doing": "Laying out the map", "share": _WRITING_SHARE}
        projection = Projection(vectors := torch.cat(blocks))
        return Map(sentences.combine_chunks(), len(raw), vectors, projection, projection.place(vectors))

    def _ready(self) -> Map:
        if self._map is None:
            raise NloError(self._progress.get("failure", "The map is not ready yet."))
        return self._map

    def _places(self, vectors: np.ndarray) -> list[Any]:
        if self._map is None:
            return [None] * len(vectors)
        return list(self._map.projection.place(self._outlines.transform(torch.from_numpy(vectors))).tolist())

    def _nearest(self, vector: Tensor) -> list[Json]:
        return self._training.nearest(vector[0], _NEAREST) if self._training else []
