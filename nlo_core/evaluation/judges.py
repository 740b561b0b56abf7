"""The pretrained models that measure a run. The driver fetches them, so no worker needs the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch

from nlo_core.corpus.survey import Survey
from nlo_core.encoders.kind import Identity
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.errors import NloError
from nlo_core.metrics import nli
from nlo_core.networks.featuriser import Featuriser
from nlo_core.networks.hub import saving_to
from nlo_core.settings.run import EvaluationSettings, Settings
from nlo_core.storage.location import Location


class Judges(NamedTuple):
    """The folders of those that the settings name."""

    pairs: Location | None
    frechet: Location | None
    mauve: Location | None


@contextmanager
def stored_judges(settings: EvaluationSettings, folder: Location) -> Iterator[Judges]:
    """Store the hub models that measure the run in `folder`, and delete them afterwards."""
    try:
        if settings.judge:
            with saving_to(folder / "pairs") as local:
                nli.save(settings.judge, local)
        if settings.frechet_encoder:
            with saving_to(folder / "frechet") as local:
                HubEncoder.named(settings.frechet_encoder, torch.device("cpu")).save(local)
        if settings.mauve:
            Featuriser(settings.mauve, torch.device("cpu")).save(folder / "mauve")
        named = {"pairs": settings.judge, "frechet": settings.frechet_encoder, "mauve": settings.mauve}
        yield Judges(**{judge: folder / judge if name else None for judge, name in named.items()})
    finally:
        folder.delete()


def check_judges(settings: Settings, survey: Survey, pretrained: Identity | None) -> None:
    """Check, before any work, that the hub models which measure the run can be had, and suit it."""
    if name := settings.evaluation.frechet_encoder:
        if identify_pretrained(name) == pretrained:
            raise NloError("evaluation.frechet_encoder takes a hub model other than the run's own encoder.")
        HubEncoder.named(name, torch.device("cpu"))
    if name := settings.evaluation.mauve:
        Featuriser(name, torch.device("cpu"))
    if name := settings.evaluation.judge:
        if not survey.paired:
            raise NloError("evaluation.judge is for pairs. Train with --given-column, or leave it out.")
        nli.require_labels(name, survey.labels if survey.labelled else [])
