"""A sweep's measurements. All are on the validation split, so the reference stays unseen until the end."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from nlo_core.corpus.shards import sample_texts
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import DivergedError
from nlo_core.evaluation.copies import find_copies
from nlo_core.evaluation.reconstruction import HeldOut
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Baseline, NoisyPrior, constraints_of, load_prior, open_decoder
from nlo_core.generation.writer import Writer
from nlo_core.metrics.curves import temperature_for
from nlo_core.metrics.mauve import MauveScorer
from nlo_core.metrics.moments import Moments, frechet_distance
from nlo_core.metrics.overlap import Hashes, copy_rates
from nlo_core.metrics.scorer import Scorer
from nlo_core.networks.featuriser import Featuriser
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.settings.seeds import derive_seed
from nlo_core.training.batching import Shards
from tune_spaces.journal import Objective, Score

_FRECHET_ROWS = 4096
_DECODED = 4
_REAL_ROWS, _FEW = 10_000, 2000
"""Sample sizes for FPPL alone. Unlike RPPL, it does not depend on the number of sentences."""
_DIVERGED_FRECHET = 10
"""An untrained generator's distance is near 1."""

Result = TypeVar("Result")


class TrialScorer:
    """Fits the scorer on the validation split once, for any number of plans on one corpus."""

    def __init__(self, plan: Plan, objective: Objective, device: torch.device) -> None:
        self._objective, self._device = objective, device
        self._corpus = plan.corpus.folder
        valid = sample_texts(self._corpus, "valid", plan.settings.evaluation.max_reference)
        self._scorer, self._filter = Scorer(valid), plan.trained_run().output_filter()
        self._mauve = MauveScorer(valid, Featuriser(objective.mauve, device)) if objective.mauve else None
        self._writers: dict[tuple[str, ...], Writer] = {}

    def __call__(self, task: "Callable[[TrialScorer], Result]") -> Result:
        """Run one measurement. `Runner.map_with` calls this with each of its items."""
        return task(self)

    def score(self, plan: Plan, stage: Stage, draw: int = 0) -> Score:
        """Score a trial's prior or baseline.

        Trials are scored on draw 0, so they differ by their weights and not by luck.
        """
        seed = derive_seed(plan.settings.seed, "objective", draw)
        if stage.name in plan.baselines:
            system = Baseline(stage.name, plan.trained_run(), self._device, lambda: self._filter)
            return self._of(self._samples(plan, partial(system.sample, seed=seed)), None)
        network = load_prior(stage.part, self._device)
        held_out = Shards("valid", vectors=plan.vectors.folder).sample(_FRECHET_ROWS, _FRECHET_ROWS)[0].vectors
        real = Transform.load(plan.transform.part)(held_out)
        fake = network.sample(_FRECHET_ROWS, torch.Generator().manual_seed(seed)).cpu()
        frechet = frechet_distance(Moments.of([real]), Moments.of([fake])) if fake.isfinite().all() else torch.inf
        if stage is plan.prior and frechet > _DIVERGED_FRECHET:
            name = PRIORS[plan.settings.prior].title
            raise DivergedError(f"The {name} diverged: its vectors lie at a Frechet distance of {frechet:.3g}.")
        run = plan.trained_run()
        sample = self._sampler(plan, NoisyPrior.of(network, run.sampling_radius, run), seed)
        return self._of(self._samples(plan, sample), frechet)

    def _samples(self, plan: Plan, sample: Callable[[int, Strategy], list[str]]) -> list[str]:
        objective = self._objective
        if objective.fppl is None:
            return sample(objective.samples, Strategy(objective.temperature))
        goal, few = (
            objective.fppl * self._scorer.fppl(sample_texts(plan.corpus.folder, "train", _REAL_ROWS)),
            min(objective.samples, _FEW),
        )
        temperature = temperature_for(goal, lambda tried: self._scorer.fppl(sample(few, Strategy(tried))))
        return sample(objective.samples, Strategy(temperature))

    def real(self, plan: Plan) -> Score | None:
        """`None` if the training split has too few sentences, since RPPL depends on their number."""
        samples = sample_texts(plan.corpus.folder, "train", self._objective.samples)
        return self._of(samples, None) if len(samples) == self._objective.samples else None

    def bleu(self, plan: Plan) -> float:
        run = plan.trained_run()
        held_out = HeldOut.of(run, "valid", load_encoder(plan.encoder.part, self._device))
        return float(held_out.compare(held_out.decode(run, Writer(open_decoder(run, self._device))), None)["bleu"])

    def decodings(self, plan: Plan) -> list[str]:
        """The prior's first vectors, decoded greedily."""
        prior = NoisyPrior.of(load_prior(plan.prior.part, self._device), 0, plan.trained_run())
        return self._sampler(plan, prior, plan.settings.seed)(_DECODED, Strategy())

    def _sampler(self, plan: Plan, prior: NoisyPrior, seed: int) -> Callable[[int, Strategy], list[str]]:
        """A function that writes so many sentences with the plan's decoder, as its model would if it had this prior."""
        writer = self._writer(plan)

        def sample(count: int, strategy: Strategy) -> list[str]:
            def redraw(rows: list[int], attempt: int) -> list[str]:
                return writer.sample(prior, len(rows), strategy, derive_seed(seed, attempt))

            return self._filter.redrawn(writer.sample(prior, count, strategy, seed), redraw).lines

        return sample

    def _writer(self, plan: Plan) -> Writer:
        """The plan's decoder under its constraints. The last one is kept, since a trial's rungs all have the same."""
        key = tuple(plan.stages[name].key for name in ("decoder", "constraints") if name in plan.stages)
        if key not in self._writers:
            self._writers.clear()
            run = plan.trained_run()
            self._writers[key] = Writer(constraints_of(run).on(open_decoder(run, self._device), real_words=True))
        return self._writers[key]

    def _of(self, samples: list[str], frechet: float | None) -> Score:
        words = self._scorer.words(samples)
        score = Score(frechet=frechet, **self._scorer.perplexities(words))
        if self._mauve:
            score.mauve = self._mauve.score(samples)
        if self._objective.max_copies is not None:
            hashes = Hashes.of(words)
            copied = find_copies(self._corpus, hashes.copyable(), LocalRunner(self._device).map)
            score.copies = copy_rates(hashes, copied)["copy_rate"]
        return score
