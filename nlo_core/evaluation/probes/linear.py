"""A linear head on a frozen encoder. Its penalty is chosen on a part of the training rows, never on dev."""

import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn import functional as F

from nlo_core.encoders.kind import Encoder, Layered
from nlo_core.evaluation.probes.glue_files import Dataset, Example
from nlo_core.evaluation.probes.glue_scores import measure, score_rows, targets
from nlo_core.events import Advanced, Listener
from nlo_core.settings.seeds import random_stream

_PENALTIES = (10_000, 1000, 100, 10, 1)
_SENTENCES_AT_ONCE = 2048
_MIX_STEPS, _MIX_BATCH = 400, 256


def probe_frozen(encoder: Encoder, dataset: Dataset, listener: Listener) -> tuple[list[dict[str, Any]], int, float]:
    """The rows of results, how many sentences were encoded, and the seconds that took."""
    everything = [*dataset.train, *(example for examples in dataset.dev.values() for example in examples)]
    sentences = sorted({text for example in everything for text in example.texts}, key=lambda text: (len(text), text))
    places, began = {text: place for place, text in enumerate(sentences)}, time.perf_counter()
    layers = _encode(encoder, sentences, listener)
    seconds = time.perf_counter() - began

    def rows_of(examples: Sequence[Example]) -> Tensor:
        return torch.tensor([[places[text] for text in example.texts] for example in examples])

    classes, wanted = len(dataset.task.classes), targets(dataset.train)
    mix = _learn_mix(layers, rows_of(dataset.train), torch.from_numpy(wanted), classes)
    vectors = mix.softmax(0) @ layers
    head = _fit(_features(vectors[rows_of(dataset.train)]).numpy(), wanted, classes)
    rows = score_rows(dataset, lambda examples: head.predict(_features(vectors[rows_of(examples)]).numpy()))
    if not classes:  # the encoder's own vectors, with nothing learned
        (examples,) = dataset.dev.values()
        own = torch.from_numpy(encoder.mix) @ layers if isinstance(encoder, Layered) else vectors
        u, v = own[rows_of(examples)].unbind(1)
        cosines = F.cosine_similarity(u, v).numpy()
        rows[0]["scores"]["cosine_spearman"] = measure("spearman", targets(examples), cosines)
    if len(mix) > 1:
        rows[0]["mix"] = [round(logit, 2) for logit in mix.tolist()]
    return rows, len(sentences), seconds


def _encode(encoder: Encoder, sentences: list[str], listener: Listener) -> Tensor:
    """Each sentence's vector in each layer: [sentences, layers, width]."""
    blocks = []
    for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
        listener(Advanced(start, len(sentences)))
        some = sentences[start : start + _SENTENCES_AT_ONCE]
        blocks.append(encoder.layers(some) if isinstance(encoder, Layered) else encoder.encode(some)[:, None])
    return torch.from_numpy(np.concatenate(blocks))


def _features(vectors: Tensor) -> Tensor:
    """The probe's features for vectors [rows, sentences, width].

    A pair gives [u, v, |u - v|, u v], as in GLUE's own baselines.
    """
    if vectors.shape[1] == 1:
        return vectors[:, 0]
    u, v = vectors.unbind(1)
    return torch.cat([u, v, (u - v).abs(), u * v], 1)


def _learn_mix(layers: Tensor, rows: Tensor, wanted: Tensor, classes: int) -> Tensor:
    """The logits of the layers' weights, trained together with a head of their own."""
    mix = torch.zeros(layers.shape[1], requires_grad=True)
    if len(mix) == 1:
        return mix.detach()
    weight = torch.zeros(_features(layers[rows[:1], 0]).shape[1], classes or 1, requires_grad=True)
    bias = torch.zeros(classes or 1, requires_grad=True)
    wanted = wanted.long() if classes else ((wanted - wanted.mean()) / wanted.std()).float()
    optimiser = torch.optim.Adam([{"params": [weight, bias], "lr": 0.003}, {"params": [mix], "lr": 0.02}])
    for batch in torch.from_numpy(random_stream(0, "mix").integers(len(rows), size=(_MIX_STEPS, _MIX_BATCH))):
        outputs = _features(mix.softmax(0) @ layers[rows[batch]]) @ weight + bias
        loss = F.cross_entropy(outputs, wanted[batch]) if classes else F.mse_loss(outputs[:, 0], wanted[batch])
        optimiser.zero_grad()
        (loss + 0.01 * weight.square().sum()).backward()
        optimiser.step()
    return mix.detach()


def _fit(features: np.ndarray, wanted: np.ndarray, classes: int) -> Any:
    def fitted(penalty: float, rows: np.ndarray) -> Any:
        head = LogisticRegression(C=1 / penalty, max_iter=200) if classes else Ridge(penalty, solver="lsqr", tol=1e-3)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return make_pipeline(StandardScaler(), head).fit(features[rows], wanted[rows])

    order = random_stream(0, "head").permutation(len(wanted))
    held, kept = np.split(order, [len(order) // 5])
    if len(held) < 2 or len(set(wanted[kept])) < len(set(wanted)) * bool(classes):  # too few rows to choose by
        return fitted(_PENALTIES[-1], order)

    def error(penalty: float) -> float:
        head = fitted(penalty, kept)
        if not classes:
            return float(np.square(head.predict(features[held]) - wanted[held]).mean())
        # Accuracy would favour a head that always gives the commonest class.
        chances = head.predict_proba(features[held])[np.arange(len(held)), np.searchsorted(head.classes_, wanted[held])]
        return float(-np.log(chances.clip(min=1e-12)).mean())

    return fitted(min(_PENALTIES, key=error), order)
