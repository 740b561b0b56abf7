"""A finished run's GAN beside other priors, each fitted under three seeds and scored on the validation split.

They share the run's encoder and decoder. RPPL is at one FPPL, and the classifier judges the vectors alone.
"""

import argparse

import torch

from benchmarks.tables.markdown import table
from nlo_core.metrics.intervals import mean_of
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.settings.flat import Flat, parse_assignments
from nlo_core.storage.location import Location
from ray_jobs.trials.scorer import TrialScorer
from tune_spaces.journal import Objective, Score

_SEEDS = 1, 2, 3
_PAPERS = {key: value for key, value in resolve_settings("paper", {}).flat().items() if key.startswith("gan.")}
_PRIORS: dict[str, Flat] = {
    "gaussian": {},
    "ppca": {"prior": "ppca"},
    "wgan": {"prior": "wgan"},
    "from-noise": {"prior": "wgan", "gan.mixture": False},
    "paper": {"prior": "wgan"} | {key: value for key, value in _PAPERS.items() if key != "gan.steps"},
}
"""The changes that give each. The paper's GAN takes the run's number of steps, as its own would take hours."""


def scores(run: Plan, name: str, scorer: TrialScorer) -> list[Score]:
    plan, results = run.with_changes(_PRIORS[name]), []
    kept = [stage for stage in plan.stages.values() if stage is not plan.prior]
    for seed in _SEEDS:
        replicate = plan.with_seed(seed, kept)
        stage = replicate.gaussian if name == "gaussian" else replicate.prior
        Builder(LocalRunner(scorer.device)).build([stage])
        results.append(scorer.score(replicate, stage))
    return results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gan", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--priors", nargs="+", choices=_PRIORS, default=["gaussian", "ppca", "wgan"])
    parser.add_argument("--fppl", type=float, default=0.5, help="as a share of real text's; default: 0.5")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    run = RunFolder(Location.parse(options.run)).plan(parse_assignments(options.set))
    scorer = TrialScorer(run, Objective(samples=options.samples, fppl=options.fppl, max_copies=1), torch.device("cpu"))
    forms, rows = {"rppl": ".1f", "fppl": ".1f", "copies": ".1%", "classifier": ".1%"}, []
    for name in options.priors:
        results = scores(run, name, scorer)
        means = {figure: mean_of([getattr(score, figure) for score in results]) for figure in forms}
        rows.append([name, *(" ± ".join(format(each, forms[key]) for each in mean) for key, mean in means.items())])
    print(table(["prior", "RPPL", "FPPL", "copies", "classifier"], rows))


if __name__ == "__main__":
    main()
