"""Training a stage's network on a team, and the two that write from a vector: the autoencoder and the decoder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoding.network import Decoder, DecoderShape
from nlo_core.encoders import LESSONS
from nlo_core.encoders.gru import GruEncoder, GruNetwork, GruShape
from nlo_core.errors import RunFailedError
from nlo_core.events import Event, Listener, Measured, Point
from nlo_core.stages.neighbours import neighbours_folder
from nlo_core.stages.plan import Plan, encoder_task
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Stage, Summary
from nlo_core.training.batching import Labels, Shards
from nlo_core.training.loop import Objective, train
from nlo_core.training.multitask import MultiTask
from nlo_core.training.reconstruction import Autoencoding, Decoding
from nlo_core.training.team import Team, seeded_weights
from nlo_core.transform import Transform

_AUTOENCODER_DECODER = "autoencoder-decoder"


def build_decoder(plan: Plan, runner: Runner) -> Summary:
    return on_team(train_decoder, plan, plan.decoder, runner)


def read_curve(stage: Stage) -> list[Point]:
    """Empty for a stage that trains nothing."""
    file = stage.folder / "curve.json"
    return list(file.read_json()) if file.is_file() else []


def train_encoder(plan: Plan, team: Team, listener: Listener) -> None:
    if (name := plan.settings.encoder.name) not in LESSONS:
        _train_gru(plan, team, listener)
        return
    tokens, splits = plan.tokens.summary(), splits_of(plan, "pooled", tokens=plan.tokens.folder)
    with seeded_weights(plan.settings.seed, name):
        lesson = LESSONS[name](plan.settings, tokens["vocabulary"], tokens["longest"], *splits, team)
    train_stage(lesson, plan, plan.encoder, team, listener)
    if team.leads:
        lesson.save(plan.encoder.part)
        load_tokeniser(plan.tokens.part).save(plan.encoder.part / "tokeniser")


def _train_gru(plan: Plan, team: Team, listener: Listener) -> None:
    shape = encoder_shape(plan)
    with seeded_weights(plan.settings.seed, "encoder"):
        encoder, decoder = GruNetwork(shape), Decoder(_decoder_shape(plan, shape.width))
    # A pair's label is about both sides, so neither predicts it.
    labels = labels_of(plan) if plan.settings.encoder.label_weight and not plan.survey.paired else None
    splits = splits_of(plan, "pooled", tokens=plan.tokens.folder, labels=labels)
    autoencoder = encoder, decoder, plan.settings, *splits, team
    objective = MultiTask(*autoencoder, pairs) if (pairs := _task_pairs(plan)) else Autoencoding(*autoencoder)
    train_stage(objective, plan, plan.encoder, team, listener)
    if team.leads:
        objective.restore_best()
        GruEncoder.save(plan.encoder.part, encoder, load_tokeniser(plan.tokens.part))
        decoder.save(plan.encoder.folder / _AUTOENCODER_DECODER)


def _task_pairs(plan: Plan) -> Shards | None:
    if (task := encoder_task(plan.settings, plan.survey)) is None:
        return None
    folder = neighbours_folder(plan) if task == "neighbours" else plan.tokens.folder
    pairs = Shards("train", tokens=folder, labels=labels_of(plan) if task == "inference" else None, given="paired")
    return pairs if pairs.rows else None


def train_decoder(plan: Plan, team: Team, listener: Listener) -> None:
    transform = Transform.load(plan.transform.part)
    with seeded_weights(plan.settings.seed, "decoder"):
        decoder = Decoder(_decoder_shape(plan, transform.width))
    if plan.settings.decoder.warm_start and plan.settings.encoder.name == "gru":
        decoder.load_state_dict(Decoder.load(plan.encoder.folder / _AUTOENCODER_DECODER).state_dict())
    splits = splits_of(plan, "pooled", tokens=plan.tokens.folder, vectors=plan.vectors.folder)
    objective = Decoding(decoder, transform, plan.settings, *splits, team)
    train_stage(objective, plan, plan.decoder, team, listener)
    if team.leads:
        objective.restore_best()
        decoder.save(plan.decoder.part)


def on_team(work: Callable[[Plan, Team, Listener], None], plan: Plan, stage: Stage, runner: Runner) -> Summary:
    section = (
        plan.settings.encoder.name if stage is plan.encoder and plan.settings.encoder.name in LESSONS else stage.name
    )
    runner.train(stage.name, partial(_within_memory, section, partial(work, plan)))
    return {"last": read_curve(stage)[-1]}


def _within_memory(name: str, work: Callable[[Team, Listener], None], team: Team, listener: Listener) -> None:
    try:
        work(team, listener)
    except torch.OutOfMemoryError as error:
        raise RunFailedError(
            f"The GPU ran out of memory while training the {name}. Lower {name}.batch_size, or {name}.hidden; "
            "finished stages are kept."
        ) from error


def train_stage(objective: Objective, plan: Plan, stage: Stage, team: Team, listener: Listener) -> None:
    def as_stage(event: Event) -> None:
        listener(Measured(stage.name, event.curve) if isinstance(event, Measured) else event)

    curve = train(objective, team, stage.checkpoints(), as_stage, plan.settings.compute.checkpoint_seconds)
    if team.leads:
        (stage.folder / "curve.json").write_json(curve)


def splits_of(plan: Plan, given: Any, **sources: Any) -> tuple[Shards, Shards]:
    """`given` says what to do with the given sentences, if the corpus has any."""
    sources["given"] = given if plan.survey.paired else None
    return Shards("train", **sources), Shards("valid", **sources)


def labels_of(plan: Plan) -> Labels | None:
    return Labels(plan.corpus.folder, plan.corpus.summary()["labels"]) if plan.survey.labelled else None


def encoder_shape(plan: Plan) -> GruShape:
    settings, vocabulary = plan.settings.encoder, plan.tokens.summary()["vocabulary"]
    return GruShape(vocabulary, settings.embedding, settings.hidden, settings.bidirectional, settings.bottleneck)


def _decoder_shape(plan: Plan, width: int) -> DecoderShape:
    settings, tokens = plan.settings.decoder, plan.tokens.summary()
    return DecoderShape(
        tokens["vocabulary"],
        width,
        settings.embedding,
        settings.hidden,
        settings.tied,
        tokens["longest"],
        settings.direct,
        settings.gated,
        settings.vector_scale,
    )
