"""The stage `PRIOR_widening`: how much wider a prior's mixture has to be, so that few of its samples are copies.

How often a mixture's draws decode to training sentences depends on the corpus, so no one setting suits them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.survey import Corpus
from nlo_core.evaluation.copies import copy_rate
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import NoisyPrior, constraints_of, load_prior, open_decoder
from nlo_core.generation.writer import Writer
from nlo_core.metrics.intervals import wilson
from nlo_core.metrics.scorer import Scorer
from nlo_core.networks.ppca import widen
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.pipeline.stages.evaluation import trained_run
from nlo_core.priors.kind import PriorKind
from nlo_core.settings.key import Key
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.parts import save_part

_WAYS = "scale", "residual"
"""The arguments of `widen`. Each is tried alone."""
_MOST_SAMPLES = 5000
_LARGEST_FACTOR, _BISECTIONS = 3.0, 4


@dataclass(frozen=True)
class _Outcome:
    """What the prior's greedy samples are like when it is widened by these factors."""

    factors: dict[str, float]
    copies: float
    is_within_limit: bool
    rppl: float


class WideningStage(StageKind):
    title = "Limit the copies"
    uses_pool = True

    def __init__(self, prior: PriorKind) -> None:
        self.prior = prior
        self.name, self.part = f"{prior.section}_widening", f"widening/{prior.name}"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        sampling = spec.settings.sampling
        optional = {"noise": spec.settings.decoder.keep_bleu, "constraints": sampling.real_words or sampling.no_loops}
        return ["decoder", self.prior.section, *(name for name, is_there in optional.items() if is_there)]

    def key(self, spec: RunSpec) -> Key:
        return Key(spec.settings.sampling.in_effect(only={"max_copies"}))

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        """Of the ways that meet the limit, the one with the best RPPL on the validation split is kept."""
        searches = runner.map_with(partial(_Search, stage, self.prior.section), _WAYS)
        before, outcomes = searches[0][0], [after for _, after in searches]
        within = [outcome for outcome in outcomes if outcome.is_within_limit]
        best = min(within, key=lambda each: each.rppl) if within else min(outcomes, key=lambda each: each.copies)
        save_part(stage.part, "widening", best.factors)
        if not best.factors:
            return {"copies": best.copies}
        ((way, factor),) = best.factors.items()
        notice = (
            f"the {self.prior.title}'s {way} is {factor:.2f} times as large, which takes copies from "
            f"{before.copies:.1%} to {best.copies:.1%} of greedy samples (sampling.max_copies sets the limit)"
        )
        return {"copies": best.copies, "notice": notice}


class _Search:
    """Finds the least widening of one kind that meets the limit. Returns the outcome without it, and with it."""

    def __init__(self, stage: Stage, section: str, device: torch.device) -> None:
        self._run, self._device = trained_run(stage.spec, stage.ancestors), device
        self._prior = stage.ancestors[section].part
        self._writer = Writer(constraints_of(self._run).on(open_decoder(self._run, device), real_words=True))
        self._scorer = Scorer(sample_texts(self._run.corpus, "valid", _MOST_SAMPLES))
        self._count = min(_MOST_SAMPLES, self._run.corpus_summary["sentences"]["train"])

    def __call__(self, way: str) -> tuple[_Outcome, _Outcome]:
        if (before := self._outcome({})).is_within_limit:
            return before, before
        low, high, within = 1.0, _LARGEST_FACTOR, None
        for _ in range(_BISECTIONS):
            middle = round((low * high) ** 0.5, 2)
            if (outcome := self._outcome({way: middle})).is_within_limit:
                high, within = middle, outcome
            else:
                low = middle
        return before, within or self._outcome({way: _LARGEST_FACTOR})

    def _outcome(self, factors: dict[str, float]) -> _Outcome:
        """Greedy decoding with no noise copies most. The limit has to hold beyond the error of sampling."""
        settings, prior = self._run.settings, load_prior(self._prior, self._device)
        widen(prior, **factors)
        seed = derive_seed(settings.seed, "widening")
        words = self._scorer.words(
            self._writer.sample(NoisyPrior.of(prior, 0, self._run), self._count, Strategy(), seed)
        )
        copies = copy_rate(self._run.corpus, words)
        is_within = wilson(copies, self._count)[1] <= (settings.sampling.max_copies or 0) or copies == 0
        return _Outcome(factors, copies, is_within, self._scorer.perplexities(words)["rppl"])
