"""`gpt`: a pretrained GPT from the hub, fine-tuned on the corpus with its own tokeniser."""

from typing import Annotated

from pydantic import Field

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.causal_lm import CausalLm, CausalLmShape
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.hub import hub_name_or_path
from nlo_core.settings.fields import Count, ModernOptimisation, Positive
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.component import Key, Panel, Summary
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup


class GptSettings(ModernOptimisation):
    section, model_names = "gpt", ("name",)

    name: Annotated[str, Field(min_length=1)] = "distilbert/distilgpt2"
    epochs: Positive = 3
    batch_size: Count = 32
    learning_rate: Positive = 1e-4


class Gpt(LanguageModelKind):
    title, settings, outside_data, unsearchable = "GPT", GptSettings, True, frozenset({"name"})
    requirements = ("sentence-transformers",)
    panels = (Panel("GPT (outside data)", "nats a token of its own", ("loss", "valid_loss")),)

    def describe(self, settings: Settings, summary: Summary) -> str:
        return f"{settings.of(GptSettings).name}, fine-tuned for {summary['last']['step']:,} steps."

    def key(self, settings: Settings, survey: Survey) -> Key:
        fixed, late = super().key(settings, survey)
        return Key(fixed | ({"name": settings.model_identity("gpt.name")} if "name" in fixed else {}), late)

    def download_key(self, settings: Settings) -> Key:
        return Key({"name": settings.model_identity("gpt.name")})

    def download(self, settings: Settings, folder: Location) -> None:
        CausalLm(hub_name_or_path(settings.of(GptSettings).name), CausalLmShape(0), "gpt.name").save(folder)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        shape = CausalLmShape(2 * data.longest)  # its tokens may be shorter than the run's
        decoder = CausalLm.load(data.part("gpt_weights"), shape)
        return LanguageModelling(decoder, settings.of(GptSettings), settings.seed, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        return CausalLm.load(part.folder, CausalLmShape(**part.config)).requires_grad_(False)
