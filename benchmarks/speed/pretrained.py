"""A pretrained decoder, against the same model trained and sampled with the library's own means."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.speed.timing import TIMES, Row, race, rate
from benchmarks.speed.workload import Workload
from nlo_core.corpus.tokenisers import END
from nlo_core.decoders.denoising import Denoising
from nlo_core.decoders.pretrained import PretrainedDecoder
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.generation.writer import Writer
from nlo_core.kernels.products import mixed_precision, tensor_cores
from nlo_core.networks.decoder import previous_tokens
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.stages.components import new_objective, training_data
from nlo_core.training.batching import WINDOW_ROWS, Batch
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup

# The library has no lexical term, so both go without. The learning rate stays level, so a run can stop at any step.
_CHANGES = {"encoder.name": "lsa", "decoder.lexical": False, "decoder.keep_bleu": None, "corpus.limit": 10_000}
_CHANGES |= {"decoder.steps": 10**6, "decoder.warmup_steps": 10}
_PLAIN_STEPS, _VALIDATE_STEPS, _SAMPLES, _PLAIN_BATCHES = 40, 10, 512, (16, 64, 256)


def plain_loss(decoder: PretrainedDecoder, vectors: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
    """The mean over the real tokens, from the library's logits at every position of a padded batch."""
    real = torch.arange(tokens.shape[1], device=tokens.device) < lengths.to(tokens.device).unsqueeze(1)
    targets = decoder.native[tokens].masked_fill(~real, -100)
    with decoder.conditioned_on(vectors):
        inputs = decoder.native[previous_tokens(tokens)]
        loss: Tensor = decoder.model(inputs, attention_mask=real, labels=targets, shift_labels=targets).loss
    return loss


@torch.inference_mode()
def plain_generate(decoder: PretrainedDecoder, vectors: Tensor, **how: Any) -> list[str]:
    start, end = decoder.native[: END + 1].tolist()
    first = torch.full((len(vectors), 1), start, device=vectors.device)
    with decoder.conditioned_on(vectors):
        written = decoder.model.generate(
            first, attention_mask=torch.ones_like(first), max_new_tokens=decoder.max_tokens, pad_token_id=end, **how
        )
    return decoder.tokeniser.decode([[END + 1 + own for own in row if own != end] for row in written[:, 1:].tolist()])


class _PlainTraining(Denoising):
    """The product's weights, noise, optimiser and validation, with random padded batches and the library's loss."""

    def batches(self, start: int) -> Iterator[Batch]:
        rows, generator = next(self._train.scan(WINDOW_ROWS)), torch.Generator().manual_seed(0)
        while True:
            for own in torch.randperm(len(rows.tokens), generator=generator).split(self._batch_size):
                lengths = rows.lengths[own]
                yield Batch(rows.tokens[own, : int(lengths.max())], lengths, rows.vectors[own], rows.labels)

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        assert isinstance(self._decoder, PretrainedDecoder)
        vectors, tokens = self.outlines(batch, workers, draws), workers.to_device(batch.tokens)
        with mixed_precision(workers.device):
            return plain_loss(self._decoder, vectors, tokens, batch.lengths) * int(batch.lengths.sum())


def pretrained(workload: Workload) -> Iterator[Row]:
    plan, workers = workload.plan_for(_CHANGES, "pretrained"), WorkerGroup(device=workload.device)
    for stage in itertools.takewhile(lambda stage: stage is not plan.decoder, plan.training_stages()):
        workload.builder.build([stage])
    data = training_data(plan.decoder)
    ours, fresh = (new_objective(plan.decoder, workers) for _ in range(2))
    decoder, untrained = (each.networks.get_submodule("trained.decoder") for each in (ours, fresh))
    assert isinstance(decoder, PretrainedDecoder)
    assert isinstance(untrained, PretrainedDecoder)

    _, slow, goal = next(_progress(_PlainTraining(untrained, plan.settings, data, workers, 256), _PLAIN_STEPS))
    for steps, fast, loss in _progress(ours, _PLAIN_STEPS):
        if loss <= goal or fast > slow:
            measured = f"{steps} steps in {fast:.0f} s to a loss of {loss:.2f}, against {_PLAIN_STEPS} in {slow:.0f} s"
            yield Row("pretrained decoder, training", f"{measured} to {goal:.2f}", slow / fast, TIMES, 2)
            break

    decoder.merge()
    rows = next(data.vectors()[1].scan(_SAMPLES)).vectors
    yield _sampling(decoder, Transform.load(plan.transform.part)(rows).repeat(2, 1)[:_SAMPLES].to(workload.device))


def _progress(objective: Objective, least_steps: int) -> Iterator[tuple[int, float, float]]:
    """The steps so far, their seconds, and the validation loss. Validation is not timed."""
    seconds = 0.0
    with tensor_cores():
        for step, batch in enumerate(objective.batches(0), 1):
            began = time.perf_counter()
            objective.step(step, batch)["loss"].item()
            seconds += time.perf_counter() - began
            if step >= least_steps and step % _VALIDATE_STEPS == 0:
                yield step, seconds, objective.validate()["valid_loss"]


def _sampling(decoder: PretrainedDecoder, vectors: Tensor) -> Row:
    writer = Writer(decoder)

    def ours() -> float:
        return len(writer.write(vectors, Strategy(DEFAULT_TEMPERATURE), torch.Generator().manual_seed(0)))

    def library(size: int) -> float:
        torch.manual_seed(0)
        how = {"do_sample": True, "temperature": DEFAULT_TEMPERATURE, "top_k": 0}
        return sum(len(plain_generate(decoder, batch, **how)) for batch in vectors[: max(size, 128)].split(size))

    best = max(_PLAIN_BATCHES, key=lambda size: rate(partial(library, size)))
    fast, slow = race(ours, partial(library, best), rounds=1, warm_up=False)
    measured = f"{fast:,.0f} against {slow:,.0f} sentences/s from `generate`, in batches of {best}"
    return Row("pretrained decoder, sampling", measured, fast / slow, TIMES, 3)
