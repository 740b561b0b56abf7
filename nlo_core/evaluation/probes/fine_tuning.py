"""Fine-tuning a copy of a hub encoder on a GLUE task, as BERT and GPT were tested: a pair is one input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlo_core.encoders.loading import stored_kind
from nlo_core.errors import DivergedError, NloError
from nlo_core.evaluation.probes.glue_files import Dataset, Example
from nlo_core.evaluation.probes.glue_scores import score_rows, targets
from nlo_core.events import Advanced, Listener
from nlo_core.networks.hub import require_hub
from nlo_core.settings.seeds import random_stream
from nlo_core.storage.parts import Part

_BATCH, _MAX_TOKENS, _WARM_UP = 32, 128, 0.1
_BATCHES_SORTED = 20


@dataclass(frozen=True)
class FineTuning:
    epochs: int
    learning_rate: float

    def __post_init__(self) -> None:
        if self.epochs < 1 or not 0 < self.learning_rate < 1:
            raise NloError("Fine-tuning needs 1 epoch or more, and a learning rate between 0 and 1.")


def require_tunable(part: Part) -> None:
    if not stored_kind(part).can_fine_tune:
        raise NloError(f"--fine-tune is for an encoder from the hub, and this one is {part.kind}.")


class _Classifier:
    def __init__(self, part: Part, outputs: int, device: torch.device) -> None:
        require_hub("Fine-tuning")
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        with (part.folder / "model").as_local_folder() as folder:
            self._tokeniser = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self.network = AutoModelForSequenceClassification.from_pretrained(
                folder,
                num_labels=outputs,
                pad_token_id=self._tokeniser.pad_token_id,
                dtype=torch.float32,
                trust_remote_code=False,
            ).to(device)
        self._device = device

    def __call__(self, examples: Sequence[Example]) -> Tensor:
        sides = [list(side) for side in zip(*(example.texts for example in examples), strict=True)]
        if len(sides) == 2 and self._tokeniser.sep_token is None:  # GPT's tokeniser would run the two together
            sides[1] = [f"{self._tokeniser.eos_token}{text}" for text in sides[1]]
        inputs = self._tokeniser(*sides, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        logits: Tensor = self.network(**inputs.to(self._device)).logits
        return logits


def probe_tuned(
    part: Part, dataset: Dataset, how: FineTuning, device: torch.device, listener: Listener
) -> list[dict[str, Any]]:
    classes = len(dataset.task.classes)
    with torch.random.fork_rng():  # transformers draws the new head and its dropout from the global generator
        torch.manual_seed(0)
        model = _Classifier(part, classes or 1, device)
        _train(model, dataset.train, classes, how, listener)

    @torch.inference_mode()
    def predict(examples: Sequence[Example]) -> np.ndarray:
        logits = torch.cat([model(examples[start : start + _BATCH]) for start in range(0, len(examples), _BATCH)])
        return (logits.argmax(1) if classes else logits[:, 0]).cpu().numpy()

    return score_rows(dataset, predict)


def _train(model: _Classifier, examples: list[Example], classes: int, how: FineTuning, listener: Listener) -> None:
    weights, batches = list(model.network.train().parameters()), _batches(examples, how.epochs)
    optimiser = torch.optim.AdamW(weights, how.learning_rate, weight_decay=0.01, fused=True)
    for step, batch in enumerate(batches):
        listener(Advanced(step, len(batches)))
        logits = model(batch)
        wanted = torch.from_numpy(targets(batch)).to(logits)
        loss = F.cross_entropy(logits, wanted.long()) if classes else F.mse_loss(logits[:, 0], wanted)
        if not math.isfinite(loss.item()):
            raise DivergedError("Fine-tuning diverged. Lower --learning-rate.")
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        done = (step + 0.5) / len(batches)
        optimiser.param_groups[0]["lr"] = how.learning_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        optimiser.step()
    model.network.eval()


def _batches(examples: list[Example], epochs: int) -> list[list[Example]]:
    """Batches of examples of like length, so that little is padding."""
    batches: list[list[Example]] = []
    for epoch in range(epochs):
        rng, size, own = random_stream(0, "fine-tuning", epoch), _BATCH * _BATCHES_SORTED, []
        shuffled = [examples[row] for row in rng.permutation(len(examples))]
        for start in range(0, len(shuffled), size):
            window = sorted(shuffled[start : start + size], key=lambda example: sum(map(len, example.texts)))
            own += [window[first : first + _BATCH] for first in range(0, len(window), _BATCH)]
        batches += [own[place] for place in rng.permutation(len(own))]
    return batches
