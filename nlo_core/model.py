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
from nlo_core.evaluation.nearest import nearest_training
from nlo_core.events import Listener, ignore
from nlo_core.generation.interpolation import PATH_POINTS, sentences_along
from nlo_core.generation.paraphrasing import Variation, paraphrase
from nlo_core.generation.readability import Readability
from nlo_core.generation.recovery import DecoderGuesser, model_inverter
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.generation.systems import Baseline, Outlines, System
from nlo_core.generation.typicality import Typicality
from nlo_core.kernels.devices import pick_device
from nlo_core.networks.conditions import Steering
from nlo_core.search.budget import DEFAULT_BUDGET, Budget
from nlo_core.search.defences import NO_DEFENCE, Defence
from nlo_core.search.inverter import Inverter, OnRound
from nlo_core.search.search import Recovered
from nlo_core.settings.outside import allow, allow_chosen
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.training.batching import Shards

if TYPE_CHECKING:
    from nlo_core.pipeline.plan import Plan

MAX_SAMPLES, MAX_STEPS = 10_000_000, 1000
_MOST_NOISE = 100
_HELD_OUT_ROWS = 1000
"""How many validation vectors show how far from the training vectors a usual one lies."""
_DOMAIN_SENTENCES = 20_000
"""How many training sentences the search by edits learns the corpus's word order from."""
_SAMPLED_DOMAIN_SENTENCES = 2000
"""A model that has no training text beside it writes so many sentences in its place."""


class OutlineModel:
    """A trained model, which `OutlineModel.load` opens. Bad input and a damaged folder raise `NloError`."""

    def __init__(self, folder: ModelFolder, outlines: Outlines, path: Location, listener: Listener = ignore) -> None:
        """`outlines` was opened from `folder`, which was found at `path`: a run folder, or the model folder itself."""
        self.folder = folder
        self._outlines = outlines
        self._path = path
        self._listener = listener
        self._opened: dict[str, System] = {"outlines": outlines}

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
        listener: Listener = ignore,
    ) -> "OutlineModel":
        """Open a run folder, a model folder, or MLflow's address of either, such as `runs:/ID` or `models:/NAME/1`.

        `device` is `auto`, `cpu`, `cuda` or `cuda:N`.
        `prior` is one of the model's `priors`; by default the first. `encoder` is a function from sentences to their
        vectors. It takes the place of the model's own, which one that was trained on ready-made vectors lacks.
        With `keep_personal`, it may write the rare names and other personal values that it has learnt.
        `components` are the addresses, such as `mypackage.kde:Kde`, of the code from outside nlo that it may import.
        `listener` is told how the one-time work of a search is going.
        """
        allow(components)
        allow_chosen({"prior": prior})
        location = Location.parse(_folder_at(os.fspath(path)))
        folder = ModelFolder.open(location)
        outlines = Outlines.of(folder, pick_device(device), prior, keep_personal)
        if encoder is not None:
            outlines.encoder = FunctionEncoder(encoder, outlines.transform.width)
        return cls(folder, outlines, location, listener)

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
    def can_encode(self) -> bool:
        """False for a model that was trained on ready-made vectors, and was given no `encoder`."""
        return self._outlines.can_encode

    @property
    def labels(self) -> list[str]:
        """The labels that `sample` takes. Empty for a model that was trained without."""
        return list(self._outlines.prior.controls.labels)

    @property
    def priors(self) -> list[str]:
        """The names of the priors that were trained, the default first."""
        return self.folder.priors

    @property
    def systems(self) -> list[str]:
        """The names that `sample` takes as its `system`: `outlines`, and any baselines that were trained beside it."""
        parts = self.folder.manifest.parts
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
        noise: float | None = None,
    ) -> list[str]:
        """Write `n` new sentences, each one non-empty line.

        A `temperature` of 0 is greedy, and `beam` searches instead of sampling. With no such option, the temperature
        is 0.7, unless the model was trained with `sampling.beam` and nothing steers it. The same seed draws
        the same outlines however they are decoded; with none, every call differs. A model that was trained with
        labels, given sentences or a code draws whichever of those is left out. `noise` takes the place of the model's
        own noise on its outlines; more makes sentences plainer and more fluent.
        """
        if not 0 <= n <= MAX_SAMPLES:
            raise NloError(f"The number of samples must be from 0 to {MAX_SAMPLES:,}; got {n}.")
        is_plain = system == "outlines" and all(
            each is None for each in (temperature, top_k, top_p, beam, label, given, code)
        )
        if is_plain and (default := self.folder.manifest.default_beam):
            beam, noise = default.width, default.noise if noise is None else noise
        strategy = Strategy.of(temperature, top_k, top_p, beam, default_temperature=DEFAULT_TEMPERATURE)
        if noise is not None and (system != "outlines" or not 0 <= noise <= _MOST_NOISE):
            raise NloError(f"The noise is for the system outlines, and must be from 0 to {_MOST_NOISE}.")
        writer = self._system(system) if noise is None else self._outlines.with_noise(noise)
        return writer.sample(n, strategy, _or_random(seed), _steering(label, given, code))

    def encode(self, sentences: Iterable[str]) -> npt.NDArray[np.float32]:
        """Return the frozen encoder's vectors, (sentences, width)."""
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
        candidates: int | None = None,
        budget: int | None = None,
    ) -> list[str]:
        """Write a sentence for each row of `vectors`, which are as `encode` gives them. It is greedy by default.

        With more `candidates`, the others are sampled, all are encoded again, and the closest is kept. With a `budget`
        of encoder calls for each vector, the search then edits the closest. A row of zeros gives an empty string.
        """
        limits = Budget.with_decoder(budget, candidates)
        strategy = Strategy.of(temperature, top_k, top_p, beam, default_temperature=0)
        rows = as_matrix(vectors, self.width, "decode takes")
        seed = _or_random(seed)
        guesser = DecoderGuesser(self._outlines, limits.candidates, strategy, seed)
        if not limits.edits:  # a search would only measure these, and a single guess needs no encoder at all
            return guesser.best(rows)
        return [result.text for result in self.inverter.search(rows, limits.calls, guesses=guesser, seed=seed)]

    def reconstruct(
        self,
        sentences: Iterable[str],
        *,
        beam: int | None = None,
        seed: int | None = None,
        candidates: int | None = None,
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
        candidates: int | None = None,
        beam: int | None = None,
        defence: Defence = NO_DEFENCE,
        seed: int = 0,
        on_round: OnRound | None = None,
    ) -> Iterator[Recovered]:
        """Yield each vector's `text`, `similarity` and whether it is `exact`, in order, as soon as each is found.

        The search makes at most `budget` encoder calls for a vector. It starts from the decoder's `guesses`, which
        `candidates` and `beam` shape as in `decode`, or else from nothing. `defence` is what was done to the vectors
        before they were stored. `on_round` is told a row and its best text so far, and ends that row's search by
        returning true.
        """
        limits = Budget.with_decoder(budget, candidates)
        strategy = Strategy.of(None, None, None, beam, default_temperature=0)
        rows = as_matrix(vectors, defence.stored_width(self.width), "search takes")
        guesser = DecoderGuesser(self._outlines, limits.candidates, strategy, seed, defence) if guesses else None
        if guesser and budget == 1 and not self.can_encode:
            return (Recovered(text, None, exact=False, calls=0, poor=False) for text in guesser.best(rows))
        return self.inverter.search(rows, budget, guesses=guesser, defence=defence, seed=seed, on_round=on_round)

    def prepare(self) -> None:
        """Do the one-time work of a search by edits now, or read it from the cache."""
        self.inverter.prepare()

    @cached_property
    def inverter(self) -> Inverter:
        """The inverter for this model's encoder, which runs all of its searches."""

        def domain() -> list[str]:
            if self._plan:
                return sample_texts(self._plan.corpus.folder, "train", _DOMAIN_SENTENCES)
            return self._outlines.unfiltered(_SAMPLED_DOMAIN_SENTENCES, Strategy(temperature=1), seed=0)

        return model_inverter(self._outlines, domain, self._listener)

    def recover(
        self,
        vectors: npt.ArrayLike,
        *,
        beam: int | None = None,
        seed: int | None = None,
        candidates: int | None = None,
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
        if warning := self.warning_for_vectors(rows):
            warnings.warn(warning, stacklevel=2)
        calls = Budget.with_decoder(budget, candidates).calls
        results = self.search(rows, calls, candidates=candidates, beam=beam, seed=_or_random(seed))
        return list(self.describe(results, [rows]))

    def describe(self, results: Iterable[Recovered], blocks: Iterable[np.ndarray]) -> Iterator[dict[str, Any]]:
        """Turn the `results` of a search into rows as `recover` gives them. `blocks` hold the vectors, in order."""
        contexts = (context for block in blocks for context in self._among_training(block))
        for result, context in zip(results, contexts, strict=True):
            if (nearest := context["nearest"]) is not None:  # it keeps only the personal values of the recovered text
                (context["nearest"],) = self._outlines.filter.for_real_text.redacted([nearest], [result.text])
            yield asdict(result) | context

    def _among_training(self, vectors: np.ndarray) -> list[dict[str, Any]]:
        """Say of each vector whether it is unusual, and which training sentence is nearest to it."""
        texts = similarities = [None] * len(vectors)
        if plan := self._plan:
            nearest = nearest_training(plan.corpus.folder, plan.vectors.folder, vectors)
            texts, similarities = nearest.texts[:, 0].tolist(), (1 - nearest.distances[:, 0]).tolist()
        rows = zip(self._typicality.unusual(vectors).tolist(), texts, similarities, strict=True)
        return [dict(zip(("unusual", "nearest", "nearest_similarity"), row, strict=True)) for row in rows]

    def warning_for_vectors(self, vectors: np.ndarray) -> str | None:
        """Say how `vectors`, (rows, width), are unlike the training vectors, or return `None` if they are not."""
        return self._typicality.warning(vectors)

    def warning_for_sentences(self, sentences: Sequence[str]) -> str | None:
        """Say which of `sentences` the model cannot read, or return `None` if there is nothing to warn of."""
        return self._readability.warning(sentences) if sentences and self.can_encode else None

    @cached_property
    def _readability(self) -> Readability:
        return Readability(self.folder, self._outlines)

    @cached_property
    def _plan(self) -> "Plan | None":
        """The plan of the run folder, if this model was opened in one that has its sentences and their vectors."""
        from nlo_core.pipeline.run_folder import RunFolder  # a served model lacks what reading settings needs

        return RunFolder(self._path).plan_with_text()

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
        """Write `steps` sentences along a path, its two ends among them, decoded greedily or by `beam`.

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
            self._opened[name] = Baseline(name, self.folder, self._outlines.device, lambda: self._outlines.filter)
        return self._opened[name]


def _folder_at(address: str) -> str:
    """Return the folder that an address such as `runs:/ID` stands for. Any other address is returned as it is."""
    if scheme := re.match(r"(\w+):/(?!/)", address):
        for resolver in entry_points(group="nlo.addresses", name=scheme[1]):
            return str(resolver.load()(address))
    return address


def _cleaned(sentences: Iterable[str], method: str) -> list[str]:
    return [clean(text) for text in as_strings(sentences, method)]


def _steering(label: str | None, source: str | None, code: int | None) -> Steering:
    return Steering(
        [] if label is None else [spell(str(label))],
        [] if source is None else [clean(source)],
        [] if code is None else [code],
    )


def _or_random(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else int(seed)
