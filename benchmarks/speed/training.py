"""A training step of the decoder, and of the WGAN-GP."""

import itertools
from collections.abc import Iterator

import torch

from benchmarks.speed import plain
from benchmarks.speed.timing import SHARE, TIMES, Row, products, race
from benchmarks.speed.workload import Workload, decoder_training, splits
from nlo_core.kernels.products import tensor_cores
from nlo_core.networks.conditions import UNCONDITIONAL
from nlo_core.networks.gru_decoder import GruDecoderSettings
from nlo_core.networks.transform import Transform
from nlo_core.networks.wgan import GanShape, Generator
from nlo_core.networks.wgan_step import GanSettings, WganStep
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.training.batching import WINDOW_ROWS
from nlo_core.training.prefetch import prefetched
from nlo_core.training.workers import Draws, WorkerGroup

_PAPER_WIDTH = 2048


def decoder(workload: Workload) -> Iterator[Row]:
    plan, device = workload.plan, workload.device
    on_gpu, size = device.type == "cuda", plan.settings.decoder.batch_size
    objective = decoder_training(plan, WorkerGroup(device=device))
    batches = enumerate(prefetched(objective.batches(0), device), 1)

    @tensor_cores()
    def ours() -> float:
        tokens = 0
        for step, batch in itertools.islice(batches, 200 if on_gpu else 20):
            objective.step(step, batch)
            tokens += int(batch.lengths.sum())
        return tokens

    rows = next(splits(plan)[0].scan(WINDOW_ROWS))
    vectors, tokens = Transform.load(plan.transform.part)(rows.vectors).to(device), rows.tokens.to(device)
    trainer = plain.DecoderTrainer(workload.decoder().train().requires_grad_(), plan.settings.of(GruDecoderSettings))

    @tensor_cores()
    def baseline() -> float:
        chosen = torch.randint(len(tokens), (100 if on_gpu else 6, size))
        for lengths, batch in zip(rows.lengths[chosen], chosen.to(device), strict=True):
            trainer.step(vectors[batch], tokens[batch, : int(lengths.max())], lengths.to(device, non_blocking=True))
        return int(rows.lengths[chosen].sum())

    fast, slow, limit = race(ours, baseline, products(device), rounds=7)
    useful = fast * workload.decoder().operations_a_token(float(rows.lengths.float().mean()))
    yield Row("decoder training", f"{fast:,.0f} against {slow:,.0f} tokens/s", fast / slow, TIMES, 3 if on_gpu else 3.5)
    measured = f"{useful / 1e9:,.0f} of {limit / 1e9:,.0f} GFLOP/s"
    yield Row("decoder training, share of the limit", measured, useful / limit, SHARE, None if on_gpu else 0.6)


def gan(workload: Workload) -> Iterator[Row]:
    settings, workers = resolve_settings("paper", {}).of(GanSettings), WorkerGroup(device=workload.device)
    on_gpu, rows, turns = workload.device.type == "cuda", settings.batch_size, settings.critic_steps
    gan_step = WganStep(
        Generator(GanShape(_PAPER_WIDTH, settings.noise_size, settings.hidden, settings.layers)), settings, workers
    )
    trainer = plain.GanTrainer(gan_step.generator, gan_step.critic, settings)
    real, numbers = torch.randn(rows, turns, _PAPER_WIDTH, device=workers.device), itertools.count(1)
    steps = 50 if on_gpu else 3

    @tensor_cores()
    def ours() -> float:
        for number in itertools.islice(numbers, steps):
            gan_step.step(number, real, UNCONDITIONAL, Draws(workers, rows, 0, number))
        return steps

    @tensor_cores()
    def baseline() -> float:
        for _ in range(steps):
            noise = torch.randn(rows, turns + 1, settings.noise_size, device=workers.device)
            trainer.step(real, noise, torch.rand(rows, turns, 1, device=workers.device))
        return steps

    fast, slow = race(ours, baseline, rounds=7)
    measured = f"{1000 / fast:,.1f} against {1000 / slow:,.1f} ms"
    yield Row("WGAN-GP step at the paper's size", measured, fast / slow, TIMES, 4 if on_gpu else 1.8)
