"""A sweep's measurements. All are on the validation split, so the reference stays unseen until the end."""

from collections.abc import Callable
from typing import TypeVar

import torch

from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.errors import DivergedError
from nlo_core.metrics.moments import Moments, frechet_distance
from nlo_core.metrics.scorer import Scorer
from nlo_core.priors import load_prior
from nlo_core.seeds import derive_seed
from nlo_core.stages.evaluate import reconstruct
from nlo_core.stages.plan import Plan
from nlo_core.stages.stage import Stage
from nlo_core.studies.bench import texts
from nlo_core.sweeps.journal import Objective, Score
from nlo_core.training.batching import Shards
from nlo_core.transform import Transform

_FRECHET_ROWS = 4096
_DECODED = 4
_RUNAWAY = 10
"""A Frechet distance. An untrained generator's is near 1."""

Result = TypeVar("Result")


class Judge:
    """Serves every plan on one corpus. Calling it with a question makes it fit for `Runner.map_with`."""

    def __init__(self, plan: Plan, objective: Objective, device: torch.device) -> None:
        self._objective, self._device = objective, device
        self._scorer = Scorer(texts(plan, "valid", plan.settings.evaluation.max_reference))

    def __call__(self, question: "Callable[[Judge], Result]") -> Result:
        return question(self)

    def score(self, plan: Plan, prior: Stage, draw: int = 0) -> Score:
        """Every trial is scored on draw 0, so that they differ by their weights and not by their luck."""
        seed, network = derive_seed(plan.settings.seed, "objective", draw), load_prior(prior.part, self._device)
        held_out = Shards("valid", vectors=plan.vectors.folder).sample(_FRECHET_ROWS, _FRECHET_ROWS)[0].vectors
        real = Transform.load(plan.transform.part)(held_out)
        fake = network.sample(_FRECHET_ROWS, torch.Generator().manual_seed(seed)).cpu()
        frechet = frechet_distance(Moments.of([real]), Moments.of([fake])) if fake.isfinite().all() else torch.inf
        if prior is plan.gan and frechet > _RUNAWAY:
            raise DivergedError(f"The GAN diverged: its vectors lie at a Frechet distance of {frechet:.3g}.")
        strategy = Strategy(self._objective.temperature)
        return self._of(self._writer(plan).sample(network, self._objective.samples, strategy, seed), frechet)

    def real(self, plan: Plan) -> Score | None:
        """`None` if the training split has too few sentences, since RPPL depends on their number."""
        samples = texts(plan, "train", self._objective.samples)
        return self._of(samples, None) if len(samples) == self._objective.samples else None

    def bleu(self, plan: Plan) -> float:
        return float(reconstruct(plan, self._writer(plan), "valid", self._device)["bleu"])

    def decodings(self, plan: Plan) -> list[str]:
        """The GAN's first vectors, decoded greedily."""
        prior = load_prior(plan.gan.part, self._device)
        return self._writer(plan).sample(prior, _DECODED, Strategy(), plan.settings.seed)

    def _writer(self, plan: Plan) -> Writer:
        return Writer.load(plan.decoder.part, plan.tokens.part, self._device)

    def _of(self, samples: list[str], frechet: float | None) -> Score:
        return Score(frechet=frechet, **self._scorer.perplexities(self._scorer.words(samples)))
