"""A trained model: sample sentences, and move between sentences and vectors."""

import os
import re
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import torch

from nlo_core.corpus.in_memory import as_matrix, as_strings
from nlo_core.corpus.reading.labels import spell
from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import clean
from nlo_core.encoders.external import FunctionEncoder
from nlo_core.errors import NloError
from nlo_core.evaluation.search import nearest_training
from nlo_core.events import Listener, ignore
from nlo_core.generation.interpolation import PATH_POINTS, sentences_along
from nlo_core.generation.paraphrasing import Variation, paraphrase
from nlo_core.generation.proposals import check_candidates
from nlo_core.generation.recovery import DOMAIN_SENTENCES, Recovery, best_proposals
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.generation.systems import Baseline, Outlines, System
from nlo_core.generation.typicality import Typicality
from nlo_core.kernels.devices import pick_device
from nlo_core.networks.conditions import Steering
from nlo_core.search.inverter import DEFAULT_BUDGET, OnRound
from nlo_core.search.search import Recovered
from nlo_core.settings.outside import allow, allow_chosen
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.training.batching import Shards

if TYPE_CHECKING:
    from nlo_core.pipeline.plan import Plan

MAX_SAMPLES, MAX_STEPS = 10_000_000, 1000
_HELD_OUT_ROWS = 1000


class OutlineModel:
    """Open one with `OutlineModel.load`. Bad input and a damaged folder raise `NloError`."""

    def __init__(
        self, folder: ModelFolder, device: torch.device, prior: str | None = None, keep_personal: bool = False
    ) -> None:
        self._folder, self._device = folder, device
        self._outlines = Outlines.of(folder, device, prior, keep_personal)
        self._run: Location | None = None
        self._listener: Listener = ignore
        self._opened: dict[str, System] = {"outlines": self._outlines}

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        prior: str | None = None,
        encoder: Callable[[list[str]], npt.ArrayLike] | None = None,
        keep_personal: bool = False,
        components: Iterable[str] = (),
    ) -> "OutlineModel":
        """Open a run folder, a model folder, or MLflow's address of either, such as `runs:/ID` or `models:/NAME/1`.

        `device` is `auto`, `cpu`, `cuda` or `cuda:N`.
        `prior` is one of the model's `priors`; by default the first. `encoder` is a function from sentences to their
        vectors. It takes the place of the model's own, which one that was trained on ready-made vectors lacks.
        With `keep_personal`, it may write the rare names and other personal values that it has learnt.
        `components` are the addresses, such as `mypackage.kde:Kde`, of the code from outside nlo that it may import.
        """
        allow(components)
        allow_chosen({"prior": prior})
        folder = Location.parse(_folder_at(os.fspath(path)))
        model = cls(ModelFolder.open(folder), pick_device(device), prior, keep_personal)
        model._run = folder
        if encoder is not None:
            model._outlines.encoder = FunctionEncoder(encoder, model.width)
        return model

    @classmethod
    def train(
        cls,
        sentences: Iterable[str],
        *,
        out: str | os.PathLike[str],
        labels: Iterable[object] | None = None,
        preset: str | None = None,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> "OutlineModel":
        """Train in this process, with no Ray, write the run folder `out`, and return its model.

        `labels` has one for each sentence, or `None` for a sentence that has none. `config` is a settings file, or
        settings such as `{"decoder.noise": 0.8}`. The same call again resumes, or trains nothing if the run is whole.
        """
        from nlo_core.pipeline.from_python import train_on_sentences  # a served model lacks what training needs

        train_on_sentences(sentences, labels, Location.parse(out), preset, config, overwrite)
        return cls.load(out)

    @property
    def width(self) -> int:
        """The length of this model's vectors."""
        return self._outlines.transform.width

    @property
    def labels(self) -> list[str]:
        """The labels that `sample` takes. Empty for a model that was trained without."""
        return list(self._outlines.prior.controls.labels)

    @property
    def priors(self) -> list[str]:
        """The names of those that were trained, the default first."""
        return self._folder.priors

    @property
    def systems(self) -> list[str]:
        """`outlines`, and any baselines that were trained beside it."""
        parts = self._folder.manifest.parts
        return ["outlines", *(name.removeprefix("system/") for name in parts if name.startswith("system/"))]

    def sample(
        self,
        n: int,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        beam: int | None = None,
        seed: int | None = None,
        label: str | None = None,
        given: str | None = None,
        code: int | None = None,
        system: str = "outlines",
    ) -> list[str]:
        """`n` new sentences, each one non-empty line.

        The temperature is 0.7 unless given, and 0 is greedy. `beam` searches instead of sampling. The same
        seed draws the same outlines however they are decoded; with none, every call differs. A model that was
        trained with labels, given sentences or a code draws whichever of those is left out.
        """
        if not 0 <= n <= MAX_SAMPLES:
            raise NloError(f"The number of samples must be from 0 to {MAX_SAMPLES:,}; got {n}.")
        strategy = Strategy.of(temperature, top_k, top_p, beam, default_temperature=DEFAULT_TEMPERATURE)
        return self._system(system).sample(n, strategy, _or_random(seed), _steering(label, given, code))

    def encode(self, sentences: Iterable[str]) -> npt.NDArray[np.float32]:
        """The frozen encoder's vectors, [sentences, width]."""
        cleaned = _cleaned(sentences, "encode")
        return self._outlines.encoder.encode(cleaned) if cleaned else np.empty((0, self.width), np.float32)

    def decode(
        self,
        vectors: npt.ArrayLike,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        beam: int | None = None,
        seed: int | None = None,
        candidates: int = 1,
        budget: int | None = None,
    ) -> list[str]:
        """A sentence for each row of `vectors`, which are as `encode` gives them. Greedy unless told otherwise.

        With more `candidates`, the others are sampled, all are encoded again, and the closest is kept. With a `budget`
        of encoder calls for each vector, the search then edits the closest. A row of zeros gives an empty string.
        """
        check_candidates(candidates)
        strategy = Strategy.of(temperature, top_k, top_p, beam, default_temperature=0)
        rows, seed = as_matrix(vectors, self.width, "decode takes"), _or_random(seed)
        if budget is not None:
            return [each.text for each in self._recovery.search(rows, budget, _unless_1(candidates), strategy, seed)]
        generator = torch.Generator().manual_seed(derive_seed(seed, "tokens"))
        rankings = best_proposals(self._outlines, rows, candidates, strategy, generator)
        return [ranking[0] if row.any() else "" for ranking, row in zip(rankings, rows, strict=True)]

    def reconstruct(
        self,
        sentences: Iterable[str],
        *,
        beam: int | None = None,
        seed: int | None = None,
        candidates: int = 1,
        budget: int | None = None,
    ) -> list[str]:
        """Encode each sentence, and `decode` it again. An empty one stays empty.

        A personal value that the sentence itself lacks is redacted, since it can only be one of the training text's.
        """
        from nlo_core.corpus.vector_output import encode_filled  # a served model lacks what the readers need

        cleaned = _cleaned(sentences, "reconstruct")
        vectors = encode_filled(cleaned, self.encode, self.width)
        decoded = self.decode(vectors, beam=beam, seed=seed, candidates=candidates, budget=budget)
        return self._outlines.filter.redacted(decoded, cleaned)

    def search(
        self,
        vectors: npt.ArrayLike,
        budget: int = DEFAULT_BUDGET,
        *,
        guesses: bool = True,
        seed: int = 0,
        on_round: OnRound | None = None,
    ) -> Iterator[Recovered]:
        """Yield each vector's `text`, `similarity` and whether it is `exact`, in order, as soon as each is found.

        The search makes at most `budget` encoder calls for a vector. It starts from the decoder's `guesses`, or else
        from nothing. `on_round` is told a row and its best text so far, and ends that row's search by returning true.
        """
        rows = as_matrix(vectors, self.width, "search takes")
        return self._recovery.search(rows, budget, None if guesses else 0, Strategy(), seed, on_round=on_round)

    @cached_property
    def _recovery(self) -> Recovery:
        def training_text() -> list[str]:
            return sample_texts(self._plan.corpus.folder, "train", DOMAIN_SENTENCES) if self._plan else []

        return Recovery(self._outlines, self._device, training_text, lambda event: self._listener(event))

    def recover(
        self,
        vectors: npt.ArrayLike,
        *,
        beam: int | None = None,
        seed: int | None = None,
        candidates: int = 1,
        budget: int | None = None,
    ) -> list[dict[str, Any]]:
        """Decode vectors as `decode` does, with the evidence of how close each sentence got.

        It warns of vectors unlike the training ones.

        A row has the `text`; its `similarity`, the cosine to the vector once the text is encoded again, or `None` with
        no encoder; whether it is `exact`, or the match is `poor`; the encoder `calls` that it took; whether the vector
        is `unusual`; and the `nearest` training sentence with its `nearest_similarity`, which are `None` for a bare
        model folder.
        """
        rows = as_matrix(vectors, self.width, "recover takes")
        if not len(rows):
            return []
        if warning := self._typicality.warning(rows):
            warnings.warn(warning, stacklevel=2)
        check_candidates(candidates)
        strategy = Strategy.of(None, None, None, beam, default_temperature=0)
        asked = (candidates, candidates) if budget is None else (budget, _unless_1(candidates))
        found = self._recovery.search(rows, *asked, strategy, _or_random(seed))
        return [self._shown(asdict(each) | context) for each, context in zip(found, self._contexts(rows), strict=True)]

    def _shown(self, row: dict[str, Any]) -> dict[str, Any]:
        """A row of `recover`, whose nearest training sentence keeps only the personal values that its text has too."""
        if row.get("nearest") is None:
            return row
        return row | {"nearest": self._outlines.filter.for_real_text.redacted([row["nearest"]], [row["text"]])[0]}

    def _contexts(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """How each vector lies among the training vectors."""
        nothing = [None] * len(rows)
        columns: dict[str, Sequence[Any]] = {
            "unusual": self._typicality.unusual(rows).tolist(),
            "nearest": nothing,
            "nearest_similarity": nothing,
        }
        if plan := self._plan:
            nearest = nearest_training(plan.corpus.folder, plan.vectors.folder, rows)
            columns |= {"nearest": nearest.texts.tolist(), "nearest_similarity": (1 - nearest.distances).tolist()}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @cached_property
    def _plan(self) -> "Plan | None":
        """The plan of the run folder, if this model was opened in one that has its sentences and their vectors."""
        from nlo_core.pipeline.run_folder import RunFolder  # a served model lacks what reading settings needs

        return RunFolder(self._run).plan_with_text() if self._run else None

    @cached_property
    def _typicality(self) -> Typicality:
        held_out = None
        if self._plan:
            valid = Shards("valid", vectors=self._plan.vectors.folder)
            held_out = valid.sample(_HELD_OUT_ROWS, valid.rows)[0].vectors
        return Typicality(self._outlines.transform, self._outlines.gaussian, held_out)

    def paraphrase(
        self,
        sentences: Iterable[str],
        n: int = 5,
        *,
        distance: float | None = None,
        label: str | None = None,
        shift: float | None = None,
        candidates: int | None = None,
        min_similarity: float | None = None,
        seed: int | None = None,
    ) -> list[list[str]]:
        """Write `n` distinct variants of each sentence; fewer if the model finds no more at that distance.

        A variant is the closest of some `candidates` (9) to an outline at `distance` (0.3) from the sentence's own.
        With a `label`, the outline is first moved `shift` (1) of the way to where that label's outlines lie.
        A variant whose vector has a cosine below `min_similarity` to the sentence's is left out.
        """
        cleaned = _cleaned(sentences, "paraphrase")
        if not all(cleaned):
            raise NloError("A sentence to paraphrase is empty.")
        if shift is not None and label is None:
            raise NloError("A shift needs a label to shift toward.")
        label = None if label is None else spell(str(label))
        chosen: dict[str, Any] = {"distance": distance, "label": label, "shift": shift, "candidates": candidates}
        variation = Variation(
            n, min_similarity=min_similarity, **{name: value for name, value in chosen.items() if value is not None}
        )
        return paraphrase(self._outlines, cleaned, variation, _or_random(seed))

    def interpolate(
        self,
        start: str | None = None,
        end: str | None = None,
        *,
        method: str | None = None,
        steps: int = 10,
        beam: int | None = None,
        seed: int | None = None,
        label: str | None = None,
        given: str | None = None,
        code: int | None = None,
    ) -> list[str]:
        """`steps` sentences along a path, its two ends among them, decoded greedily or by `beam`.

        `linear` is the line between two sentences' vectors. `gradient`, the default for two sentences, climbs from
        the first one's vector until the second is written. `noise`, the default for none, is a line between two of
        the prior's random inputs; `seed`, `label`, `given` and `code` are for it alone.
        """
        sentences = [clean(text) for text in (start, end) if text is not None]
        method, steering = method or ("gradient" if sentences else "noise"), _steering(label, given, code)
        strategy = Strategy.of(None, None, None, beam, default_temperature=0)
        if method not in ("noise", "linear", "gradient"):
            raise NloError(f"There is no method {method!r}. Choose noise, linear or gradient.")
        if not 2 <= steps <= MAX_STEPS:
            raise NloError(f"The number of steps must be from 2 to {MAX_STEPS:,}; got {steps}.")
        if method == "noise":
            if sentences:
                raise NloError("The noise method takes no sentences. Leave them out, or choose linear or gradient.")
            path = self._outlines.noise_path(PATH_POINTS, _or_random(seed), steering)
        else:
            if len(sentences) != 2 or not all(sentences):
                raise NloError(f"The {method} method needs two sentences, neither of them empty.")
            if any(steering):
                raise NloError("A label, a given sentence and a code steer only the noise method.")
            path = self._outlines.paths(sentences[:1], sentences[1:], method, PATH_POINTS)[0]
        writer = self._outlines.sampler if method == "noise" else self._outlines.writer
        lines = sentences_along(lambda vectors: writer.write(vectors, strategy, torch.Generator()), path, steps)
        return self._outlines.filter.redacted(lines, [" ".join([*sentences, *steering.givens])] * len(lines))

    def _system(self, name: str) -> System:
        if name not in self.systems:
            raise NloError(
                f"This model has no system {name!r}; it has {', '.join(self.systems)}. Add baselines by repeating "
                "its `nlo train` command with --systems. A prior is chosen with --prior."
            )
        if name not in self._opened:
            self._opened[name] = Baseline(name, self._folder, self._device, lambda: self._outlines.filter)
        return self._opened[name]


def _folder_at(address: str) -> str:
    """The folder that an address such as `runs:/ID` stands for. A path, or an object store's address, stays."""
    if scheme := re.match(r"(\w+):/(?!/)", address):
        for resolver in entry_points(group="nlo.addresses", name=scheme[1]):
            return str(resolver.load()(address))
    return address


def _cleaned(sentences: Iterable[str], method: str) -> list[str]:
    return [clean(text) for text in as_strings(sentences, method)]


def _steering(label: str | None, given: str | None, code: int | None) -> Steering:
    return Steering(
        [] if label is None else [spell(str(label))],
        [] if given is None else [clean(given)],
        [] if code is None else [code],
    )


def _unless_1(candidates: int) -> int | None:
    """With a budget, the default of one candidate leaves their number to the search."""
    return None if candidates == 1 else candidates


def _or_random(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else int(seed)
