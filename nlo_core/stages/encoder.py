"""The encoder's stage: it is copied in, counted from the text, or trained as a network."""

from functools import partial

from nlo_core.corpus.shards import sample_rows, shard_names
from nlo_core.encoders.external import ExternalEncoder
from nlo_core.encoders.lsa import LsaEncoder
from nlo_core.encoders.pretrained import PretrainedEncoder
from nlo_core.encoders.word2vec import Word2vecEncoder
from nlo_core.parts import Part, save_part
from nlo_core.seeds import derive_seed
from nlo_core.stages import fit
from nlo_core.stages.neighbours import neighbours_folder, pair_neighbours
from nlo_core.stages.plan import Plan, encoder_task
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Summary
from nlo_core.storage import Location


def build_encoder(plan: Plan, runner: Runner) -> Summary:
    if plan.pretrained is not None:
        return {"width": _copy_in(plan, plan.pretrained)}
    if not plan.trains_encoder:
        return {"width": _count(plan)}
    if plan.settings.encoder.name != "gru":
        trained = fit.on_team(fit.train_encoder, plan, plan.encoder, runner)
        return trained | {"width": Part.open(plan.encoder.part).config["width"]}
    task = encoder_task(plan.settings, plan.survey)
    if task == "neighbours" and not sum(
        runner.map(partial(pair_neighbours, plan), shard_names(plan.corpus.folder, "train"))
    ):
        task = None
    trained = fit.on_team(fit.train_encoder, plan, plan.encoder, runner)
    neighbours_folder(plan).delete()
    return trained | {"width": fit.encoder_shape(plan).width, "task": task}


def _copy_in(plan: Plan, identity: dict[str, str]) -> int:
    settings, part = plan.settings, plan.encoder.part
    if plan.external:
        save_part(part, ExternalEncoder.kind, {"width": int(identity["width"])})
        return int(identity["width"])
    if (file := Location.parse(settings.encoder.name)).is_file():
        return Word2vecEncoder.copy_in(file, settings.word2vec, part)
    return PretrainedEncoder.copy_in(settings.encoder, part)


def _count(plan: Plan) -> int:
    """On a sample of the training split, in this process."""
    settings, seed = plan.settings, derive_seed(plan.settings.seed, "encoder")
    size = getattr(settings, settings.encoder.name).sample
    sides = sample_rows(plan.corpus.folder, "train", ["text", "given"], size, seed=0).columns
    sentences = [text for side in sides for text in side.drop_null().to_pylist()]
    if settings.encoder.name == "lsa":
        return LsaEncoder.fit(sentences, settings.lsa, seed, plan.encoder.part)
    return Word2vecEncoder.fit(sentences, settings.word2vec, seed, plan.encoder.part)
