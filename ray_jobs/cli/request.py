"""From a training command's options to a request, before Ray starts."""

from dataclasses import replace

from nlo_core.corpus.pairing import vector_for_each
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.survey import Corpus
from nlo_core.encoders.external import EXTERNAL
from nlo_core.errors import NloError
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.settings import SettingsFile, read_settings
from nlo_core.settings.flat import Flat, parse_assignments
from nlo_core.settings.outside import split_names
from nlo_core.storage.location import Location
from ray_jobs.cli.options import Reading, Training
from ray_jobs.destination import Destination


def read_options(training: Training, reading: Reading) -> tuple[TrainingRequest, Destination]:
    """What the options ask to have trained, and where."""
    destination, cache = Destination.checked(training.out, training.tracking_uri, training.address, training.cache)
    file = read_settings(Location.parse(training.config)) if training.config else SettingsFile({}, resolved=False)
    assignments = _assignments(training)
    valid, reference = (reading.source(name) if name else None for name in (training.valid, training.reference))
    if not (addresses := training.corpus or ([training.vectors] if training.vectors else [])):
        raise NloError("Name a corpus, such as `nlo train sentences.txt`. `demo` is a built-in one.")
    corpus = Corpus(reading.source(*addresses), valid, reference)
    if vectors := _open_vectors(training, assignments):
        sources = [source for source, _ in corpus.with_splits()]
        for source in sources:
            source.require_files()
        corpus = replace(corpus, vectors=vector_for_each(vectors, sources))
    request = TrainingRequest(
        destination.folder,
        corpus,
        training.preset,
        file,
        assignments,
        cache,
        training.overwrite,
        destination.count_gpus,
        destination.hardware,
    )
    return request, destination


def _open_vectors(training: Training, assignments: Flat) -> Vectors | None:
    if training.vectors is None:
        if training.vector_column:
            raise NloError("--vector-column goes with --vectors FILE.")
        return None
    if assignments["encoder.name"] != EXTERNAL:
        raise NloError("--vectors takes the encoder's place. Leave --encoder out.")
    return Vectors.open(training.vectors, training.vector_column)


def _assignments(training: Training) -> Flat:
    """The values of `--set`, and of the options that stand for a setting."""
    first, *others = split_names(training.prior) or [""]
    options = {
        "prior": first or None,
        "other_priors": others or None,
        "compute.workers": training.workers,
        "encoder.name": training.encoder or (EXTERNAL if training.vectors else None),
        "decoder.name": training.decoder,
        "systems": training.systems,
        "seed": training.seed,
        "minutes": training.minutes,
        "corpus.personal": "keep" if training.keep_personal else None,
        "init.model": training.init,
        "corpus.limit": training.limit,
    }
    named = {key: value for key, value in options.items() if value is not None}
    return parse_assignments(training.assignments or []) | named
