"""From a training command's options to a checked plan, before Ray starts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from nlo_core import presets
from nlo_core.config import PRESET_REVISION, Settings
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice
from nlo_core.reading.source import Source
from nlo_core.reading.vectors import Vectors
from nlo_core.run_folder import RunFolder
from nlo_core.stages.plan import EXTERNAL, Plan, identify_pretrained
from nlo_core.storage import Location
from ray_jobs.cli.options import source_opener
from ray_jobs.cluster import cluster_address, connected
from ray_jobs.destination import Destination
from ray_jobs.store import store_uri


@dataclass(frozen=True)
class Request:
    corpus: list[str]
    out: str
    preset: str | None
    config: str | None
    assignments: list[str] | None
    workers: int | None
    encoder: str | None
    vectors: str | None
    vector_column: str | None
    systems: str | None
    prior: str | None
    valid: str | None
    reference: str | None
    source: Callable[..., Source]
    seed: int | None
    limit: int | None
    cache: str | None
    address: str | None
    tracking_uri: str | None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """From a command's arguments, which have the names of these fields."""
        given = {**arguments, "source": source_opener(arguments)}
        return cls(**{field.name: given[field.name] for field in fields(cls)})

    def prepare(self, show: Listener) -> tuple[Plan, Corpus, Destination]:
        folder = RunFolder(Location.parse(self.out))
        destination = Destination(folder, store_uri(self.tracking_uri), cluster_address(self.address))
        folder.check_usable()
        cache = Location.parse(self.cache) if self.cache else folder.stages
        if cache.is_file():
            raise NloError(f"--cache {self.cache} is a file. Name a folder.")
        destination.check_lasting(cache)
        overrides = self._overrides()
        if "preset_revision" not in overrides and (revision := folder.preset_revision()) < PRESET_REVISION:
            overrides["preset_revision"] = revision
            show(Notice(f"This run keeps the presets that it began with. A new --out gets revision {PRESET_REVISION}."))
        preset = self.preset or overrides.get("preset")
        settings = presets.resolve(preset or "cpu", overrides)
        valid, reference = (self.source(name) if name else None for name in (self.valid, self.reference))
        corpus = Corpus(self.source(*self.corpus), valid, reference, self._open_vectors(settings))
        surveyed = survey(corpus, settings.corpus)
        if surveyed.labels and surveyed.unlabelled:
            show(Notice(f"{surveyed.unlabelled:,} sentences have no label, so the model takes none.", warning=True))
        if preset is None:
            preset, reason = self._by_hardware(settings, destination.address)
            settings = presets.resolve(preset, overrides)
            show(Notice(f"Using the {preset} preset, as {reason}. Choose another with --preset."))
        plan = Plan.of(settings, surveyed, identify_pretrained(settings.encoder.name, corpus.vectors), cache)
        plan.check_judge()
        return plan, corpus, destination

    def _open_vectors(self, settings: Settings) -> Vectors | None:
        if self.vectors is None:
            if self.vector_column:
                raise NloError("--vector-column goes with --vectors FILE.")
            return None
        if settings.encoder.name != EXTERNAL:
            raise NloError("--vectors takes the encoder's place. Leave --encoder out.")
        return Vectors.open(self.vectors, self.vector_column)

    def _overrides(self) -> presets.Flat:
        first, *others = [name.strip().lower() for name in self.prior.split(",")] if self.prior else [None]
        options = {
            "prior": first,
            "other_priors": others or None,
            "compute.workers": self.workers,
            "encoder.name": self.encoder or (EXTERNAL if self.vectors else None),
            "systems": self.systems,
            "seed": self.seed,
            "corpus.limit": self.limit,
        }
        return (
            (presets.read_file(Location.parse(self.config)) if self.config else {})
            | presets.parse_assignments(self.assignments or [])
            | {key: value for key, value in options.items() if value is not None}
        )

    def _by_hardware(self, settings: Settings, address: str | None) -> tuple[str, str]:
        if settings.compute.device != "auto":
            return (
                "gpu" if settings.compute.device == "cuda" else "cpu",
                f"compute.device is {settings.compute.device}",
            )
        if address:
            with connected(address):
                from ray_jobs.capacity import total

                where, gpus = "the cluster", total("GPU")
        else:
            from nlo_core.devices import gpu_count

            where, gpus = "this machine", gpu_count()
        return ("gpu", f"{where} has a GPU") if gpus else ("cpu", f"{where} has no GPU")
