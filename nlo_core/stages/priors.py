"""The stages that learn a prior. Each needs only the vectors, so no other prior's or the decoder's is touched."""

import torch
from torch import Tensor

from nlo_core.events import Listener
from nlo_core.priors.gmm import Mixture
from nlo_core.seeds import derive_seed
from nlo_core.stages.fit import labels_of, on_team, splits_of, train_stage
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Summary
from nlo_core.training.adversarial import Adversarial
from nlo_core.training.batching import Shards
from nlo_core.training.matching import Matching
from nlo_core.training.team import Team
from nlo_core.transform import Transform

_LEAST_SAMPLE = 500


def build_gan(plan: Plan, runner: Runner) -> Summary:
    return on_team(train_gan, plan, plan.gan, runner)


def build_flow(plan: Plan, runner: Runner) -> Summary:
    return on_team(train_flow, plan, plan.priors["flow"], runner)


def build_gmm(plan: Plan) -> Summary:
    """In this process, on a sample of the vectors."""
    settings, transform = plan.settings.gmm, Transform.load(plan.transform.part)
    train, _ = _splits(plan)
    names = list(train.labels.counts) if train.labels else []
    groups = [transform(group) for group in sample_by_label(train, settings.sample)]
    seed = derive_seed(plan.settings.seed, "gmm")
    mixture = Mixture.fit(groups, names, settings.components, settings.rank, settings.spread, seed)
    if train.labels:
        mixture.label_counts.copy_(torch.tensor(list(train.labels.counts.values())))
    mixture.save(plan.priors["gmm"].part)
    return {"components": sum(mixture.shape.components)}


def sample_by_label(train: Shards, rows: int) -> list[Tensor]:
    """About `rows` vectors, shared out between the labels. A rare one is sought in the whole split."""
    if not train.labels:
        return [torch.cat([window.vectors for window in train.scan(rows)])]
    counts = train.labels.counts.values()
    lacking = [min(count, max(_LEAST_SAMPLE, count * rows // train.rows)) for count in counts]
    found: list[list[Tensor]] = [[] for _ in counts]
    for window in train.scan(train.rows):
        for label, own in enumerate(found):
            vectors = window.vectors[window.labels == label]
            if lacking[label] < len(vectors):  # at even intervals, as a window is in the corpus's order
                vectors = vectors[torch.linspace(0, len(vectors) - 1, lacking[label]).long()]
            own.append(vectors)
            lacking[label] -= len(vectors)
        if not any(lacking):
            break
    return [torch.cat(own) for own in found]


def train_gan(plan: Plan, team: Team, listener: Listener) -> None:
    transform = Transform.load(plan.transform.part)
    objective = Adversarial(plan.settings.gan, plan.settings.seed, transform, *_splits(plan), team)
    train_stage(objective, plan, plan.gan, team, listener)
    if team.leads:
        objective.game.average.save(plan.gan.part)


def train_flow(plan: Plan, team: Team, listener: Listener) -> None:
    transform = Transform.load(plan.transform.part)
    objective = Matching(plan.settings.flow, plan.settings.seed, transform, *_splits(plan), team)
    train_stage(objective, plan, plan.priors["flow"], team, listener)
    if team.leads:
        objective.average.save(plan.priors["flow"].part)


def _splits(plan: Plan) -> tuple[Shards, Shards]:
    return splits_of(plan, "paired", vectors=plan.vectors.folder, labels=labels_of(plan))
