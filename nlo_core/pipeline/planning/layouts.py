"""Choosing each network's workers, and the order of the stages, so that the whole job ends soonest.

A schedule is judged by playing it through on the estimates. More workers make one network faster only if its steps are
long beside their exchange, and they take devices from the stages that could run beside it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nlo_core.pipeline.planning.estimates import Estimate, Estimator
from nlo_core.pipeline.runner import TrainingNeeds
from nlo_core.pipeline.schedule import Layout, Schedule
from nlo_core.pipeline.stage import Stage

_LEAST_GAIN = 1.02
"""The estimates are rough, so a change has to shorten the job by this factor."""
_EARLY_WEIGHT = 0.25
_SLOWER = 1.1
"""Workers that were asked for draw a warning if they take this many times as long as fewer would."""


class Slot(NamedTuple):
    """When a stage is expected to run, and what it takes."""

    start: float
    devices: int
    estimate: Estimate

    @property
    def end(self) -> float:
        return self.start + self.estimate.seconds


@dataclass(frozen=True)
class Planner:
    """Plans the unfinished `stages`, each of which comes after its inputs."""

    stages: Sequence[Stage]
    estimator: Estimator
    _estimates: dict[tuple[str, Layout | None, int], Estimate] = field(default_factory=dict)

    def schedule(self, kept: Mapping[str, Layout] | None = None) -> Schedule:
        """The best schedule that changing one network at a time leads to. Networks keep any layout in `kept`."""
        choices = {
            stage.key: [kept[stage.key]] if kept and stage.key in kept else self._layouts(stage, needs)
            for stage in self.stages
            if (needs := stage.kind.training_needs(stage.settings))
        }
        first = {key: layouts[0] for key, layouts in choices.items()}
        fastest = {stage.key: self._fastest(stage, choices[stage.key]) for stage in self.stages if stage.key in choices}
        best = Schedule(self.estimator.hardware.devices, first, [stage.key for stage in self.stages])
        while True:
            other = min([replace(best, layouts=fastest), *self._neighbours(best, choices)], key=self._rank)
            if self._rank(other) * _LEAST_GAIN >= self._rank(best):
                return best
            best = other

    def in_one_process(self) -> Schedule:
        """The schedule without Ray: one stage after another, and each network on one worker."""
        hardware, layouts = self.estimator.hardware, {}
        for stage in self.stages:
            if needs := stage.kind.training_needs(stage.settings):
                threads = needs.threads or min(hardware.nodes[0], needs.useful_threads)
                layouts[stage.key] = Layout(1, 1, 1) if hardware.device.is_gpu else Layout(1, threads, 0)
        return Schedule(1, layouts)

    def play(self, schedule: Schedule) -> dict[str, Slot]:
        """Each stage's slot, by its key, if the builder follows this schedule and the estimates hold."""
        slots: dict[str, Slot] = {}
        waiting, now = {stage.key: stage for stage in self.stages}, 0.0
        while waiting:
            running = {key: slot for key, slot in slots.items() if slot.end > now}
            unfinished = waiting.keys() | running.keys()
            ready = (stage for stage in waiting.values() if all(each.key not in unfinished for each in stage.inputs))
            free = schedule.devices - sum(slot.devices for slot in running.values())
            starting = schedule.starting((stage.demand for stage in ready), free)
            busy = schedule.devices - free + sum(devices for _, devices in starting)
            for key, devices in starting:
                if schedule.devices == 1 and not self.estimator.hardware.device.is_gpu:
                    devices *= self.estimator.hardware.nodes[0]  # without Ray, a pool is the process's own threads
                estimate = self.estimate(stage := waiting.pop(key), schedule.layouts.get(key), devices)
                slots[key] = running[key] = Slot(now, devices, self.estimator.among(stage, estimate, busy))
            now = min(slot.end for slot in running.values())
        return slots

    def seconds(self, schedule: Schedule) -> float:
        return max((slot.end for slot in self.play(schedule).values()), default=0)

    def estimate(self, stage: Stage, layout: Layout | None, devices: int = 0) -> Estimate:
        if (key := (stage.key, layout, 0 if layout else devices)) not in self._estimates:
            self._estimates[key] = self.estimator(stage, layout, devices)
        return self._estimates[key]

    def warnings(self, schedule: Schedule) -> list[str]:
        """What to tell a user whose own number of workers would make a network slower."""
        slower = []
        for stage in self.stages:
            needs, layout = stage.kind.training_needs(stage.settings), schedule.layouts.get(stage.key)
            if not (needs and layout and needs.workers and needs.replicas == 1):
                continue
            fewer = [replace(layout, workers=2**power) for power in range(math.ceil(math.log2(layout.workers)))]
            best = self._fastest(stage, [layout, *fewer])
            if (ratio := self.estimate(stage, layout).seconds / self.estimate(stage, best).seconds) > _SLOWER:
                slower.append(f"{stage.name} about {ratio:.1f} times as long on {layout.workers} as on {best.workers}")
        if not slower:
            return []
        return [
            f"The workers that you asked for would spend their time exchanging gradients: {', '.join(slower)}. Leave "
            "the number of workers out, or set a network's `replicas`, which exchange far less."
        ]

    def _rank(self, schedule: Schedule) -> float:
        """The job's time, and a little of each network's, so that either of two long networks can gain a worker."""
        slots = self.play(schedule)
        ends = [slots[key].end for key in schedule.layouts] or [0]
        return max((slot.end for slot in slots.values()), default=0) + _EARLY_WEIGHT * sum(ends) / len(ends)

    def _fastest(self, stage: Stage, layouts: Sequence[Layout]) -> Layout:
        best = layouts[0]
        for layout in layouts[1:]:
            if self.estimate(stage, layout).seconds * _LEAST_GAIN < self.estimate(stage, best).seconds:
                best = layout
        return best

    def _layouts(self, stage: Stage, needs: TrainingNeeds) -> list[Layout]:
        """The layouts that a network may have, smallest first. With a number of workers, it has only one."""
        hardware = self.estimator.hardware
        on_gpus, most_threads = hardware.device.is_gpu, needs.threads or needs.useful_threads

        def fits(workers: int, threads: int) -> bool:
            return workers <= (hardware.devices if on_gpus else sum(cpus // threads for cpus in hardware.nodes))

        threads = [needs.threads or 1] if needs.threads or on_gpus else range(1, most_threads + 1)
        if needs.workers:
            widest = max((count for count in threads if fits(needs.workers, count)), default=threads[0])
            return [Layout(needs.workers, widest, int(on_gpus))]
        powers = {2**power for power in range(hardware.devices.bit_length())}
        counts = [1] if needs.prefers_one_worker else sorted({*powers, hardware.nodes[0], hardware.devices})
        layouts = [Layout(workers, each, int(on_gpus)) for workers in counts for each in threads if fits(workers, each)]
        # A layout stays only if it is faster than every one with fewer devices.
        useful = [Layout(1, threads[0], int(on_gpus))]
        for layout in sorted(layouts, key=lambda each: (each.devices, self.estimate(stage, each).seconds)):
            if self._fastest(stage, [useful[-1], layout]) is layout:
                useful.append(layout)
        return useful

    def _neighbours(self, schedule: Schedule, choices: Mapping[str, Sequence[Layout]]) -> Iterator[Schedule]:
        """The schedules that differ in one network's layout, or in its place among the others."""
        for key, layouts in choices.items():
            for layout in layouts:
                yield replace(schedule, layouts={**schedule.layouts, key: layout})
            others = [other for other in schedule.priority if other != key]
            for place in (place for place, other in enumerate(others) if other in choices):
                yield replace(schedule, priority=[*others[:place], key, *others[place:]])
            yield replace(schedule, priority=[*others, key])
