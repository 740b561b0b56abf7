"""`sweep/journal.json`: all that a sweep has found. Resuming, the leaderboard and MLflow are made from it alone."""

import uuid
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field

from nlo_core.baselines import outside_data_notices
from nlo_core.corpus.survey import Survey
from nlo_core.errors import NloError
from nlo_core.metrics.scorer import PROTOCOL_VERSION
from nlo_core.pipeline.stage import StoredStage
from nlo_core.settings.fields import NonNegative, Positive, Section
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage import migrate
from nlo_core.storage.location import Location

State = Literal[
    "complete", "stopped", "unfinished", "low BLEU", "high FPPL", "copying", "collapsed", "diverged", "failed"
]
"""The states of a trial, in the order in which they rank.

`stopped` is by the scheduler, and `failed` is for a process that kept dying.
"""
DEFAULT_REPLICATES = 3
_FPPL_TOLERANCE = 1.05
"""The factor by which a score's FPPL may lie above the one that it was to match."""


class Objective(Section):
    """RPPL or MAUVE on the validation split, of this many samples at this temperature, or at a matched FPPL."""

    samples: Annotated[int, Field(ge=10, le=1_000_000)] = 10_000
    temperature: NonNegative = 0.85
    fppl: Positive | None = None
    """A share of real text's. Each trial is then sampled at the temperature that gives it that FPPL."""
    mauve: Annotated[str, Field(min_length=1)] | None = None
    """A language model's name. MAUVE under that featuriser then takes the place of RPPL."""
    max_copies: Annotated[float, Field(ge=0, le=1)] | None = None
    """The largest share of a trial's samples that may be training sentences, since copies improve either metric."""

    @property
    def metric(self) -> str:
        return "MAUVE" if self.mauve else "RPPL"

    @property
    def described(self) -> str:
        return f"at T={self.temperature:g}" if self.fppl is None else f"at {self.fppl:g} times real text's FPPL"


class Score(BaseModel):
    rppl: float
    fppl: float
    frechet: float | None = None
    """The Frechet distance between the prior's vectors and held-out ones."""
    classifier: float | None = None
    """How often a newly trained classifier tells the prior's vectors from held-out ones."""
    mauve: float | None = None
    copies: float | None = None
    """This and `mauve` are measured only if the objective names them."""
    fppl_goal: float | None = None
    """The FPPL that a prior's samples were to match, if the objective names one."""

    @property
    def value(self) -> float:
        """The objective."""
        return self.rppl if self.mauve is None else self.mauve

    @property
    def misses_fppl(self) -> bool:
        """Whether no temperature made the samples as fluent as was asked, so that their RPPL is too good."""
        return self.fppl_goal is not None and self.fppl > _FPPL_TOLERANCE * self.fppl_goal

    @property
    def loss(self) -> float:
        """The objective, turned so that lower is better."""
        return self.rppl if self.mauve is None else 1 - self.mauve


class Rung(Score):
    steps: int
    """The steps of the network that the trial trains; 0 for what is fitted without steps."""
    seconds: float


class Point(BaseModel):
    """Values of searched settings, and the stages that they give together with the journal's starting settings."""

    settings: Flat
    pretrained: dict[str, str] | None = None
    """What its pretrained encoder is known by, if it has one."""
    stages: dict[str, StoredStage] = {}
    checksums: tuple[tuple[str, str], ...] = ()
    """The hashes that its pretrained models' folders had when those stages were named."""


class Trial(Point):
    number: int
    state: State = "unfinished"
    reason: str | None = None
    rungs: list[Rung] = []


class Variant(Point):
    """A decoder that several trials share, known by the searched settings that it depends on."""

    bleu: float | None = None
    gaussian: Score | None = None
    failure: str | None = None


class Conclusion(BaseModel, extra="allow"):
    """What is measured once the trials have ended. Any other measurement that a stored one has is kept."""

    best: int
    seeds: list[int] = []
    replicates: dict[int, list[Score | None]] = {}
    """By trial, its score when it is trained under each of `seeds`; `None` where that diverged or collapsed."""
    gaussian: list[Score] = []
    """The Gaussian's score in the place of the best trial's prior, under each of `seeds`."""
    with_starting_prior: list[Score] = []
    """The scores of the best trial other than the start, with the starting prior in the place of its own."""
    decodings: list[list[str] | None]
    """For each variant, the best prior's first vectors decoded greedily; `None` if it has another encoder."""


class Journal(BaseModel):
    format: str = "nlo-sweep"
    version: int = FORMAT_VERSION
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    start: Flat
    """The starting settings, from which the sweep resumes. The run's `config.yaml` comes to hold the winner's."""
    survey: Survey
    space: str
    objective: Objective
    protocol: int = PROTOCOL_VERSION
    """The version of the scoring protocol under which it began."""
    min_bleu: float = 0
    raised_fppl: float | None = None
    """The share of real text's FPPL that trials match, if the starting decoder cannot get down to the objective's."""
    replicates: int = DEFAULT_REPLICATES
    """The number of new seeds under which the best trials are trained again."""
    real: Score | None = None
    variants: list[Variant] = []
    trials: list[Trial] = []
    conclusion: Conclusion | None = None

    @classmethod
    def read(cls, file: Location) -> Self | None:
        if not file.is_file():
            return None
        try:
            return cls.model_validate(migrate.journal(file.read_json(), file))
        except (ValueError, KeyError, TypeError) as error:
            raise NloError(f"{file} is damaged. Delete it; the sweep starts again, and reuses its stages.") from error

    @property
    def scored_by(self) -> Objective:
        """The objective as trials are scored by it."""
        return self.objective.model_copy(update={"fppl": self.raised_fppl or self.objective.fppl})

    @property
    def outside_data_notices(self) -> list[str]:
        return outside_data_notices(key.partition(".")[0] for trial in self.trials for key in trial.settings)

    def variant_of(self, settings: Flat) -> Variant | None:
        return next((variant for variant in self.variants if variant.settings.items() <= settings.items()), None)

    def trial_of(self, settings: Flat) -> Trial | None:
        return next((trial for trial in self.trials if trial.settings == settings), None)

    def starting_trial(self) -> Trial | None:
        """The trial that has the starting settings."""
        return next((trial for trial in self.trials if trial.settings.items() <= self.start.items()), None)

    def disqualification(self, settings: Flat, rung: Rung, is_last: bool = True) -> State | None:
        """The state of a trial with this score, if one of the objective's guards keeps it from winning."""
        variant = self.variant_of(settings)
        if not self.reaches_floor((variant.bleu if variant else None) or 0):
            return "low BLEU"
        if is_last and rung.misses_fppl:
            return "high FPPL"
        return "copying" if self.copies_too_much(rung) else None

    def copies_too_much(self, score: Score) -> bool:
        return score.copies is not None and score.copies > (self.objective.max_copies or 0)

    def reaches_floor(self, bleu: float) -> bool:
        """Both are compared to one decimal, as the leaderboard shows them."""
        return round(bleu, 1) >= round(self.min_bleu, 1)

    def bleu_of(self, trial: Trial) -> float | None:
        return variant.bleu if (variant := self.variant_of(trial.settings)) else None
