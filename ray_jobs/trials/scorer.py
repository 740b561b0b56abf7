"""A sweep's measurements. All are on the validation split, so the reference stays unseen until the end."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import torch

from nlo_core.corpus.personal.output_filter import OutputFilter
from nlo_core.corpus.shards import sample_texts
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import DivergedError
from nlo_core.evaluation.copies import copy_rate
from nlo_core.evaluation.reconstruction import HeldOut
from nlo_core.evaluation.studies.vectors import VectorJudge
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Baseline, NoisyPrior, Parts, System, constraints_of, load_prior, open_decoder
from nlo_core.generation.writer import Writer
from nlo_core.metrics.curves import rppl_at, temperature_for
from nlo_core.metrics.mauve import MauveScorer
from nlo_core.metrics.moments import Moments, frechet_distance
from nlo_core.metrics.scorer import Scorer
from nlo_core.networks.conditions import UNSTEERED, Steering
from nlo_core.networks.featuriser import Featuriser
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.settings.seeds import derive_seed
from nlo_core.training.batching import Shards
from tune_spaces.journal import Objective, Score

_FRECHET_ROWS = 4096
_DECODED = 4
_REAL_ROWS, _FEW = 10_000, 1000
"""Sample sizes for FPPL alone. Unlike RPPL, it does not depend on the number of sentences."""
_TEMPERATURE_STEP = 0.1
_DIVERGED_FRECHET = 10
"""An untrained generator's distance is near 1."""

Result = TypeVar("Result")


class _TrialOutlines(System):
    """A trial's prior, with a writer that the trials of one decoder share."""

    def __init__(self, parts: Parts, output_filter: OutputFilter, writer: Writer, prior: NoisyPrior) -> None:
        super().__init__(parts, lambda: output_filter)
        self._writer, self._prior = writer, prior

    def unfiltered(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        return self._writer.sample(self._prior, count, strategy, seed)


class TrialScorer:
    """Fits the scorer on the validation split once, for any number of plans on one corpus."""

    def __init__(self, plan: Plan, objective: Objective, device: torch.device) -> None:
        self._objective, self.device = objective, device
        self._corpus = plan.corpus.folder
        valid = sample_texts(self._corpus, "valid", plan.settings.evaluation.max_reference)
        self._scorer, self._filter = Scorer(valid), plan.trained_run().output_filter()
        self._mauve = MauveScorer(valid, Featuriser(objective.mauve, device)) if objective.mauve else None
        self._writers: dict[tuple[str, ...], Writer] = {}

    def __call__(self, task: "Callable[[TrialScorer], Result]") -> Result:
        """Run one measurement. `Runner.map_with` calls this with each of its items."""
        return task(self)

    def score(self, plan: Plan, stage: Stage) -> Score:
        """Score a trial's prior or baseline. All trials of one seed are sampled with the same random numbers."""
        seed, run = derive_seed(plan.settings.seed, "objective", 0), plan.trained_run()
        if stage.name in plan.baselines:
            system = Baseline(stage.name, run, self.device, lambda: self._filter)
            return self._scored(partial(system.sample, seed=seed))
        network = load_prior(stage.part, self.device)
        held_out = Shards("valid", vectors=plan.vectors.folder).sample(_FRECHET_ROWS, _FRECHET_ROWS)[0].vectors
        real = Transform.load(plan.transform.part)(held_out)
        fake = network.sample(_FRECHET_ROWS, torch.Generator().manual_seed(seed)).cpu()
        frechet = frechet_distance(Moments.of([real]), Moments.of([fake])) if fake.isfinite().all() else torch.inf
        if stage is plan.prior and frechet > _DIVERGED_FRECHET:
            name = PRIORS[plan.settings.prior].title
            raise DivergedError(f"The {name} diverged: its vectors lie at a Frechet distance of {frechet:.3g}.")
        score = self._scored(self._sampler(plan, NoisyPrior.of(network, run.sampling_radius, run), seed))
        score.frechet, score.fppl_goal = frechet, self._fppl_goal
        score.classifier = VectorJudge(run).accuracy(network, seed)
        return score

    @cached_property
    def _fppl_goal(self) -> float | None:
        share = self._objective.fppl
        return share and share * self._scorer.fppl(sample_texts(self._corpus, "train", _REAL_ROWS))

    def _scored(self, sample: Callable[[int, Strategy], list[str]]) -> Score:
        """The score at the objective's temperature, or else at its FPPL.

        At a low FPPL, missing it by 1% moves RPPL by several. So RPPL is interpolated between a temperature on either
        side, as the report does it.
        """
        count, goal = self._objective.samples, self._fppl_goal
        if goal is None:
            return self._of(sample(count, Strategy(self._objective.temperature)))
        temperature = temperature_for(goal, lambda tried: self._scorer.fppl(sample(min(count, _FEW), Strategy(tried))))
        score = self._of(sample(count, Strategy(temperature)))
        if not self._mauve:
            beyond = max(0, temperature + math.copysign(_TEMPERATURE_STEP, goal - score.fppl))
            other = self._scorer.perplexities(self._scorer.words(sample(count, Strategy(beyond))))
            if rppl := rppl_at(goal, [(score.fppl, score.rppl), (other["fppl"], other["rppl"])]):
                score.fppl, score.rppl = goal, rppl
        return score

    def real(self, plan: Plan) -> Score | None:
        """`None` if the training split has too few sentences, since RPPL depends on their number."""
        samples = sample_texts(plan.corpus.folder, "train", self._objective.samples)
        return self._of(samples) if len(samples) == self._objective.samples else None

    def bleu(self, plan: Plan) -> float:
        run = plan.trained_run()
        held_out = HeldOut.of(run, "valid", load_encoder(plan.encoder.part, self.device))
        return float(held_out.compare(held_out.decode(run, Writer(open_decoder(run, self.device))), None)["bleu"])

    def decodings(self, plan: Plan) -> list[str]:
        """The prior's first vectors, decoded greedily."""
        prior = NoisyPrior.of(load_prior(plan.prior.part, self.device), 0, plan.trained_run())
        return self._sampler(plan, prior, plan.settings.seed)(_DECODED, Strategy())

    def _sampler(self, plan: Plan, prior: NoisyPrior, seed: int) -> Callable[[int, Strategy], list[str]]:
        """A function that writes so many sentences with the plan's decoder, as its model would if it had this prior."""
        return partial(_TrialOutlines(plan.trained_run(), self._filter, self._writer(plan), prior).sample, seed=seed)

    def _writer(self, plan: Plan) -> Writer:
        """The plan's decoder under its constraints. The last one is kept, since a trial's rungs all have the same."""
        key = tuple(plan.stages[name].key for name in ("decoder", "constraints") if name in plan.stages)
        if key not in self._writers:
            self._writers.clear()
            run = plan.trained_run()
            self._writers[key] = Writer(constraints_of(run).on(open_decoder(run, self.device), real_words=True))
        return self._writers[key]

    def _of(self, samples: list[str]) -> Score:
        words = self._scorer.words(samples)
        score = Score(**self._scorer.perplexities(words))
        if self._mauve:
            score.mauve = self._mauve.score(samples)
        if self._objective.max_copies is not None:
            score.copies = copy_rate(self._corpus, words)
        return score
