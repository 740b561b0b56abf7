"""The stages of a run that goes on from an earlier model: `init` copies it in, and three others keep its parts."""

from collections.abc import Sequence

from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.tokenisers import Tokeniser, load_tokeniser
from nlo_core.encoders.loading import stored_kind
from nlo_core.errors import NloError
from nlo_core.events import Summary
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.pipeline.stages.tokens import TokensStage
from nlo_core.priors import PRIORS
from nlo_core.settings.key import Key
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.parts import Part


class InitStage(StageKind):
    """Copies the earlier model's parts in, so that no worker needs its folder. A prior goes by its section's name."""

    name = "init"
    title = "Copy the model in"
    fetches = True

    def key(self, spec: RunSpec) -> Key:
        return Key({"init.model": spec.settings.model_identity("init.model")})

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        model = ModelFolder.open(Location.parse(str(stage.settings.init.model)))
        for name in ("tokeniser", "encoder", "transform", "decoder"):
            model.part(name).copy_folder_to(stage.part / name)
        for name in model.priors:
            model.part(f"prior/{name}").copy_folder_to(stage.part / PRIORS[name].section)
        return {}


class KeptTokensStage(TokensStage):
    """Tokenises the new corpus with the earlier model's tokeniser."""

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["corpus", "init"]

    def key(self, spec: RunSpec) -> Key:
        return Key({})

    def tokeniser(self, stage: Stage) -> Tokeniser:
        return load_tokeniser(stage.ancestors["init"].part / "tokeniser")


class KeptEncoderStage(StageKind):
    name = "encoder"
    title = "Keep the encoder"
    part = "encoder"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["init"]

    def key(self, spec: RunSpec) -> Key:
        """The identity is for `--vectors`, whose file enters the later stages' keys through this one."""
        return Key({"encoder.name": spec.pretrained} | spec.settings.source_identity(spec.encoder.address))

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        (stage.ancestors["init"].part / "encoder").copy_folder_to(stage.part)
        part = Part.open(stage.part)
        width = stored_kind(part).width(part)
        if corpus and corpus.vectors is not None and (given := corpus.vectors.matrix.shape[1]) != width:
            raise NloError(f"{corpus.vectors.name} has vectors of {given} numbers, and --init's model takes {width}.")
        return {"width": width}


class KeptTransformStage(StageKind):
    name = "transform"
    title = "Keep the scaling"
    part = "transform"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["init"]

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        (stage.ancestors["init"].part / "transform").copy_folder_to(stage.part)
        return {}
