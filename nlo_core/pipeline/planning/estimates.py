"""Each stage's time, memory and disk, from its components' `Cost` and the hardware's speed.

The constants for a CPU were fitted to runs on `CORE`, and are scaled by another core's measured speed. Those for a GPU
were fitted to one run on an H100, and are scaled by data sheets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from nlo_core.baselines import BASELINES
from nlo_core.evaluation.scores import table_rows
from nlo_core.networks.lexical import lexical_layers
from nlo_core.pipeline.planning.hardware import CORE, Hardware
from nlo_core.pipeline.planning.sizes import for_plan
from nlo_core.pipeline.schedule import Layout
from nlo_core.pipeline.stage import Stage
from nlo_core.settings.fields import Optimisation
from nlo_core.training.cost import Cost, Layers, Sizes


class _Rates(NamedTuple):
    """What training reaches on one kind of device."""

    share_of_peak: float
    """The share of the device's rate for large products that a network's own products reach."""
    passes: float
    """How often a step writes each of `Layers.values`, forward and backward."""
    calls: float
    """What each of `Layers.calls` costs with its backward pass, in calls of a small kernel."""
    passes_a_weight: float
    """The numbers that zeroing, clipping and the optimiser write for each weight."""


_CPU, _GPU = _Rates(0.85, 4.9, 36, 16.6), _Rates(0.5, 4.0, 12, 10.0)
_THREADS_EXPONENT = 0.8
"""Two threads do the arithmetic of a step 1.75 times as fast as one."""
_EXCHANGE_SECONDS = 1e-3
"""The latency of an exchange, and the wait for the slowest worker."""
_FORWARD_SHARE = 0.7
"""The share of the peak that a trained network's products reach."""
_ENCODING_PASSES, _WRITING_PASSES = 1.5, 3.0
"""How often a trained network writes each of `Layers.values`. Writing text adds the constraints and the choice."""
_WORKER_START_SECONDS, _POOL_START_SECONDS, _TASK_START_SECONDS = 10.0, 7.0, 3.0
_RAY_START_SECONDS, _DRIVER_SECONDS = 7.0, 12.0
"""The second is for the driver's imports, and for writing the report and logging to MLflow."""
_SECONDS_A_MEGABYTE = {
    "corpus": 0.25,
    "tokens": 0.25,
    "constraints": 0.2,
    "copy_filter": 0.1,
    "vectors": 0.15,
    "evaluation": 5.0,
}
"""The time that one core spends on a megabyte of text in these stages, apart from any network."""
_RAYS_CORES, _RAY_DATAS_CORES = 0.13, 0.2
"""The cores that Ray's processes and the driver cost a job, and the more that they cost it while Ray Data runs."""
_ACTORS_A_GPU = 4
_PROCESS_BYTES = 0.7e9
_UNKNOWN_SECONDS = 60.0
"""What a stage is scheduled as, if its component states no cost."""


class Estimate(NamedTuple):
    """What one stage takes."""

    seconds: float
    memory: float
    """The bytes that one of its processes needs."""
    disk: float
    steps: int = 0
    is_known: bool = True
    start_seconds: float = 0
    """The part of `seconds` that goes on starting processes, however little work there is."""


@dataclass(frozen=True)
class Estimator:
    """Estimates the stages of plans on one corpus."""

    sizes: Sizes
    hardware: Hardware
    on_ray: bool = True

    def __call__(self, stage: Stage, layout: Layout | None, devices: int) -> Estimate:
        """A network trains on `layout`. Any other stage has a pool on so many `devices`, or none."""
        if layout:
            return self._training(stage, layout)
        sizes = self._sizes(stage)
        used = self._networks_used(stage, sizes)
        known = [(cost.kept, sentences) for cost, sentences in used if cost]
        cores = max(1, devices * (_ACTORS_A_GPU if self.hardware.device.is_gpu else 1))
        text_seconds = self._slowness * _SECONDS_A_MEGABYTE.get(stage.name, 0) * self._megabytes(stage, used) / cores
        passes = _ENCODING_PASSES if stage.name == "vectors" else _WRITING_PASSES
        network_seconds = sum(self._forward_seconds(layers, rows * sizes.tokens, passes) for layers, rows in known)
        start = self._start(_TASK_START_SECONDS if stage.name in ("corpus", "tokens") else _POOL_START_SECONDS)
        start = 1 + (start if devices else 0)
        weights = sum(layers.weights + layers.sparse_weights for layers in {layers for layers, _ in known})
        is_fitted_here = stage.kind.component is not None and not stage.kind.fetches
        return Estimate(
            seconds=start + text_seconds + network_seconds / max(1, devices),
            memory=_PROCESS_BYTES + 8 * weights,  # they are held twice while they are loaded
            disk=_stored_bytes(stage, sizes),
            is_known=len(known) == len(used) and not is_fitted_here,
            start_seconds=start,
        )

    def among(self, stage: Stage, estimate: Estimate, busy: int) -> Estimate:
        """The estimate, while so many of the devices are busy.

        Ray's own processes take their time from busy cores. Hyperthreads slow one another once more than half are busy.
        """
        device, devices = self.hardware.device, self.hardware.devices
        if device.is_gpu or not self.on_ray:
            return estimate
        rays = _RAYS_CORES + (_RAY_DATAS_CORES if stage.name == "vectors" else 0)
        paired_share = max(0, 2 * busy / devices - 1)
        factor = max(1, (busy + rays) / devices) * (1 + paired_share * (device.contention - 1))
        return estimate._replace(seconds=factor * estimate.seconds, start_seconds=factor * estimate.start_seconds)

    @property
    def overhead_seconds(self) -> float:
        """What a job takes before its first stage and after its last."""
        return self._start(_RAY_START_SECONDS) + self._slowness * _DRIVER_SECONDS

    def cost(self, stage: Stage) -> Cost | None:
        if stage.key not in self._costs:
            self._costs[stage.key] = _cost_of(stage, self._sizes(stage))
        return self._costs[stage.key]

    def step_seconds(self, cost: Cost, layout: Layout, local_steps: int = 1) -> float:
        """The time of one training step, with its share of the exchange between workers."""
        device, layers = self.hardware.device, cost.trained
        rates, tokens = _GPU if device.is_gpu else _CPU, cost.tokens / layout.workers
        peak = device.bfloat16 if device.is_gpu or cost.bfloat16 else device.float32
        products = 6 * layers.products * tokens / (rates.share_of_peak * peak)
        values = (rates.passes * layers.values * tokens + rates.passes_a_weight * layers.weights) / device.values
        calls = rates.calls * layers.calls * device.call_seconds
        # A GPU computes while the next kernels are being called.
        own = (
            max(products + values, calls)
            if device.is_gpu
            else (products + values) / layout.threads**_THREADS_EXPONENT + calls
        )
        if layout.workers == 1:
            return own
        link = device.link if layout.devices <= self.hardware.nodes[0] else self.hardware.link
        sent = 2 * (layout.workers - 1) / layout.workers  # of the whole, in a ring
        # Sparse weights send only their changed rows, of which a token has a few.
        numbers = layers.weights + min(layers.sparse_weights, cost.tokens * local_steps * cost.sparse_row)
        exchange = _EXCHANGE_SECONDS + sent * numbers * (4 if local_steps == 1 else 2) / link
        return own + exchange / local_steps

    def _training(self, stage: Stage, layout: Layout) -> Estimate:
        if (cost := self.cost(stage)) is None:
            return Estimate(_UNKNOWN_SECONDS, _PROCESS_BYTES, 0, is_known=False)
        assert stage.kind.component is not None
        settings = stage.settings.of(stage.kind.component.settings)
        local_steps = settings.local_steps if isinstance(settings, Optimisation) and settings.replicas > 1 else 1
        preparing = self._slowness * 2 * cost.preparation / (_CPU.share_of_peak * CORE.float32)
        start = self._start(_WORKER_START_SECONDS) + preparing
        seconds = start + cost.steps * self.step_seconds(cost, layout, local_steps)
        layers = cost.trained
        # A weight has its gradient, Adam's two moments and its best copy. A checkpoint is a copy of all but the first.
        state = 16 * layers.weights + 8 * layers.sparse_weights
        activations = 4 * cost.tokens / layout.workers * (layers.values - self._sizes(stage).vocabulary)
        memory = _PROCESS_BYTES + 2 * state + 4 * layers.weights + max(0, activations)
        disk = 4 * (cost.kept.weights + cost.kept.sparse_weights) + 3 * state
        return Estimate(seconds, memory, disk, cost.steps, True, start)

    def _networks_used(self, stage: Stage, sizes: Sizes) -> list[tuple[Cost | None, float]]:
        """The networks that a stage runs, each with its number of sentences. A beam counts once for each hypothesis."""
        earlier = stage.ancestors
        match stage.name:
            case "vectors" if stage.spec.encoder.can_encode:
                return [(self.cost(earlier["encoder"]), sizes.sentences * (1 + stage.spec.survey.paired))]
            case "token_vectors":
                return [(self.cost(earlier["encoder"]), sizes.vocabulary * 3 / sizes.tokens)]
            case "augmentation":
                written = _augmented_sentences(stage, sizes)
                return [(self.cost(earlier["draft"]), written), (self.cost(earlier["encoder"]), written)]
            case "noise":
                return [(self.cost(earlier["decoder"]), 5 * min(stage.spec.decoder.valid_rows, sizes.reference))]
            case name if name.endswith("_widening"):  # twice if it is within its limit, and else five times as often
                return [(self.cost(earlier["decoder"]), 4 * min(5000, sizes.sentences))]
            case "evaluation":
                return self._evaluated(stage, sizes)
        return []

    def _evaluated(self, stage: Stage, sizes: Sizes) -> list[tuple[Cost | None, float]]:
        settings, earlier = stage.settings, stage.ancestors
        evaluation, decoder = settings.evaluation, self.cost(earlier["decoder"])
        costs = {name: self.cost(earlier[BASELINES[name].section]) for name in settings.systems}
        samples = min(evaluation.samples, sizes.sentences)
        rows = table_rows(settings)
        used = [(costs.get(row.system, decoder), samples * (row.strategy.beam or 1.0)) for row in rows if row.strategy]
        # Each gradient path takes a few dozen training steps on its sentence.
        return [*used, (decoder, 2 * evaluation.reconstructions + 100 * evaluation.interpolations)]

    def _megabytes(self, stage: Stage, used: Sequence[tuple[Cost | None, float]]) -> float:
        """The text that a stage reads, or that it scores."""
        sizes = self._sizes(stage)
        sentences = {"constraints": min(sizes.sentences, 1e6), "evaluation": sum(rows for _, rows in used)}
        return sentences.get(stage.name, sizes.sentences) * sizes.characters / 1e6

    def _forward_seconds(self, layers: Layers, tokens: float, passes: float) -> float:
        device = self.hardware.device
        products = 2 * layers.products / (_FORWARD_SHARE * device.float32)
        return tokens * (products + passes * layers.values / device.values)

    def _start(self, seconds: float) -> float:
        return self._slowness * seconds if self.on_ray else 0

    @property
    def _slowness(self) -> float:
        """How many times as long Python takes here as on `CORE`."""
        device = self.hardware.device
        return 1 if device.is_gpu else device.call_seconds / CORE.call_seconds

    def _sizes(self, stage: Stage) -> Sizes:
        related: Sequence[Stage] = [*stage.ancestors.values(), stage]
        key = tuple(each.key for each in related if each.kind.fetches or each.name == "encoder")
        if key not in self._sizes_by_models:
            self._sizes_by_models[key] = for_plan(self.sizes, related)
        return self._sizes_by_models[key]

    @cached_property
    def _costs(self) -> dict[str, Cost | None]:
        return {}

    @cached_property
    def _sizes_by_models(self) -> dict[tuple[str, ...], Sizes]:
        return {}


def _cost_of(stage: Stage, sizes: Sizes) -> Cost | None:
    """A component's cost, with what the run adds to it: both sides of pairs, augmentation and the lexical term."""
    if stage.kind.component is None:
        return None
    if stage.name in ("encoder", "draft", "decoder"):
        written = _augmented_sentences(stage, sizes) if "augmentation" in stage.ancestors else 0
        sizes = replace(sizes, sentences=sizes.sentences * (1 + stage.spec.survey.paired) + written)
    cost = stage.kind.component.cost(stage.settings, sizes)
    if cost and "token_vectors" in stage.ancestors:
        term = lexical_layers(sizes)
        return replace(cost, kept=cost.kept + term, trained=cost.trained + term)
    return cost


def _augmented_sentences(stage: Stage, sizes: Sizes) -> int:
    settings = stage.settings.augmentation
    return min(settings.max_sentences, round(settings.copies * sizes.sentences))


def _stored_bytes(stage: Stage, sizes: Sizes) -> float:
    """The size of a stage that trains nothing. Parquet packs text to 0.6 of its size, and a token into 2 bytes."""
    if stage.kind.fetches and (model := sizes.pretrained.get(stage.name.removesuffix("_weights"))):
        return 4 * model.kept.weights
    a_sentence = {"corpus": 0.6 * sizes.characters, "tokens": 2 * sizes.tokens, "vectors": 2 * sizes.width}
    return sizes.sentences * a_sentence.get(stage.name, 0)
