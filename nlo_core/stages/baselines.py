"""The baselines' stages."""

from functools import partial

from nlo_core.baselines import BASELINES
from nlo_core.baselines.gpt import fetch_gpt
from nlo_core.baselines.ngram import NgramNetwork
from nlo_core.baselines.protocol import Course
from nlo_core.events import Listener
from nlo_core.stages.fit import labels_of, on_team, splits_of, train_stage
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Summary
from nlo_core.training.team import Team, seeded_weights


def build_gpt_weights(plan: Plan) -> Summary:
    fetch_gpt(plan.settings.gpt.name, plan.gpt_weights.part)
    return {}


def build_baseline(name: str, plan: Plan, runner: Runner) -> Summary:
    if BASELINES[name].lesson is not None:
        return on_team(partial(train_baseline, name), plan, plan.baselines[name], runner)
    NgramNetwork.count(_course(name, plan, Team())).save(plan.baselines[name].part)
    return {}


def train_baseline(name: str, plan: Plan, team: Team, listener: Listener) -> None:
    lesson, stage = BASELINES[name].lesson, plan.baselines[name]
    assert lesson is not None
    with seeded_weights(plan.settings.seed, name):
        objective = lesson(_course(name, plan, team))
    train_stage(objective, plan, stage, team, listener)
    if team.leads:
        objective.save(stage.part)


def _course(name: str, plan: Plan, team: Team) -> Course:
    steered = {"given": "paired", "labels": labels_of(plan)} if BASELINES[name].needs_given else {"given": None}
    tokens, splits = plan.tokens.summary(), splits_of(plan, tokens=plan.tokens.folder, **steered)
    weights = plan.gpt_weights.part if name == "gpt" else None
    return Course(plan.settings, tokens["vocabulary"], tokens["longest"], *splits, team, plan.corpus.folder, weights)
