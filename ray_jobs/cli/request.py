"""From a training command's options to a checked plan, before Ray starts."""

from functools import partial

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.encoders.external import EXTERNAL
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice
from nlo_core.kernels.devices import gpu_count
from nlo_core.pipeline.memory import check_memory
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import layered, read_settings, resolve_settings
from nlo_core.settings.flat import Flat, parse_assignments
from nlo_core.settings.run import PRESET_REVISION, Settings
from nlo_core.storage.location import Location
from ray_jobs.cli.options import Reading, Training
from ray_jobs.cluster import cluster_address, connected
from ray_jobs.destination import Destination
from ray_jobs.tracking.store import store_uri


def prepare(given: Training, reading: Reading, show: Listener) -> tuple[Plan, Corpus, Destination]:
    folder = RunFolder(Location.parse(given.out))
    destination = Destination(folder, store_uri(given.tracking_uri), cluster_address(given.address))
    folder.check_usable()
    cache = Location.parse(given.cache) if given.cache else folder.stages
    if cache.is_file():
        raise NloError(f"--cache {given.cache} is a file. Name a folder.")
    destination.check_lasting(cache)
    overrides = _overrides(given)
    if "preset_revision" not in overrides and (revision := folder.preset_revision()) < PRESET_REVISION:
        overrides["preset_revision"] = revision
        show(Notice(f"This run keeps the presets that it began with. A new --out gets revision {PRESET_REVISION}."))
    preset = given.preset or overrides.get("preset")
    settings = resolve_settings(preset or "cpu", overrides)
    source = partial(reading.source, version=settings.text_version)
    valid, reference = (source(name) if name else None for name in (given.valid, given.reference))
    corpus = Corpus(source(*given.corpus), valid, reference, _open_vectors(given, settings))
    surveyed = survey(corpus, settings.corpus)
    if surveyed.labels and not surveyed.labelled:
        problem = f"{surveyed.unlabelled:,} sentences have no label, so the model takes none."
        show(Notice(f"{problem} Add --keep-unlabelled to use both kinds.", warning=True))
    if preset is None:
        preset, reason = _by_hardware(settings, folder, destination.address)
        settings = resolve_settings(preset, overrides)
        show(Notice(f"Using the {preset} preset, as {reason}. Choose another with --preset."))
    plan = Plan(settings, surveyed, identify_pretrained(settings.encoder.name, corpus.vectors), cache)
    plan.check_judges()
    if destination.address is None and (settings.compute.device == "cpu" or not gpu_count()):
        check_memory(plan)
    if not plan.encoder_kind.can_encode and (settings.decoder.lexical or settings.augmentation.copies):
        show(Notice("With --vectors there is no encoder to call, so the lexical term and augmentation are left out."))
    return plan, corpus, destination


def _open_vectors(given: Training, settings: Settings) -> Vectors | None:
    if given.vectors is None:
        if given.vector_column:
            raise NloError("--vector-column goes with --vectors FILE.")
        return None
    if settings.encoder.name != EXTERNAL:
        raise NloError("--vectors takes the encoder's place. Leave --encoder out.")
    return Vectors.open(given.vectors, given.vector_column)


def _overrides(given: Training) -> Flat:
    first, *others = [name.strip().lower() for name in given.prior.split(",")] if given.prior else [None]
    options = {
        "prior": first,
        "other_priors": others or None,
        "compute.workers": given.workers,
        "encoder.name": given.encoder or (EXTERNAL if given.vectors else None),
        "decoder.name": given.decoder,
        "systems": given.systems,
        "seed": given.seed,
        "corpus.limit": given.limit,
    }
    written = read_settings(Location.parse(given.config)) if given.config else {}
    named = {key: value for key, value in options.items() if value is not None}
    return layered(written, parse_assignments(given.assignments or []) | named, steps=False)


def _by_hardware(settings: Settings, folder: RunFolder, address: str | None) -> tuple[str, str]:
    if settings.compute.device != "auto":
        return (
            "gpu" if settings.compute.device == "cuda" else "cpu",
            f"compute.device is {settings.compute.device}",
        )
    # GPU nodes come and go, and another preset would train everything anew.
    if folder.config.is_file() and (earlier := read_settings(folder.config).get("preset")) in ("cpu", "gpu"):
        return earlier, "this run began with it"
    if address:
        with connected(address):
            from ray_jobs.capacity import total

            where, gpus = "the cluster", total("GPU")
    else:
        where, gpus = "this machine", gpu_count()
    return ("gpu", f"{where} has a GPU") if gpus else ("cpu", f"{where} has no GPU")
