"""`gpt`: a pretrained GPT from the hub, fine-tuned on the corpus with its own tokeniser."""

from collections.abc import Set
from typing import Annotated

from pydantic import Field

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.events import Summary
from nlo_core.networks.causal_lm import CausalLm, CausalLmShape
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.hub import hub_name_or_path
from nlo_core.settings.fields import Count, Optimisation, Positive
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.component import Panel
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup


class GptSettings(Optimisation):
    section, model_names = "gpt", ("name",)

    name: Annotated[str, Field(min_length=1)] = "distilbert/distilgpt2"
    epochs: Positive = 3
    min_steps: Count = 1
    max_steps: Count | None = 200
    batch_size: Count = 32
    learning_rate: Positive = 3e-4
    warmup_steps: Annotated[int, Field(ge=0)] = 20


class Gpt(LanguageModelKind):
    title, settings, outside_data, unsearchable = "GPT", GptSettings, True, frozenset({"name"})
    requirements = ("sentence-transformers",)
    panels = (Panel("GPT (outside data)", "nats a token of its own", ("loss", "valid_loss")),)

    def describe(self, settings: Settings, summary: Summary) -> str:
        return f"{settings.of(GptSettings).name}, fine-tuned for {summary['last']['step']:,} steps."

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        return {"name"}  # the model enters by its content, through the stage that fetches it

    def cost(self, settings: Settings, sizes: Sizes) -> Cost | None:
        model = sizes.pretrained.get(self.section)
        return model and Cost.of(settings.of(GptSettings), sizes, model.kept)

    def download_key(self, settings: Settings) -> Key:
        return Key({"gpt.name": settings.model_identity("gpt.name")})

    def download(self, settings: Settings, folder: Location) -> None:
        name = settings.of(GptSettings).name
        decoder = CausalLm(hub_name_or_path(name), CausalLmShape(0), "gpt.name")
        decoder.match_library(f"gpt.name {name!r} cannot serve as a baseline. Choose a GPT-style model.")
        decoder.save(folder)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        fetched = Part.open(data.part("gpt_weights"))
        longest = 2 * data.longest  # its tokens may be shorter than the run's
        decoder = CausalLm.load(fetched.folder, CausalLmShape(**fetched.config | {"max_tokens": longest}))
        return LanguageModelling(decoder, settings.of(GptSettings), settings.seed, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        return CausalLm.load(part.folder, CausalLmShape(**part.config)).requires_grad_(False)
