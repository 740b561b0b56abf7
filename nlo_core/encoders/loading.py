"""From a setting or a stored part to its kind of encoder."""

import torch

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.encoders import ENCODERS, PRETRAINED_ENCODERS
from nlo_core.encoders.kind import Encoder, EncoderKind, Identity
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part


def identify_pretrained(name: str, vectors: Vectors | None = None) -> Identity | None:
    """`None` for an encoder that learns from the corpus."""
    if vectors is None and name in ENCODERS:
        return None
    identities = (kind.identify(name, vectors) for kind in PRETRAINED_ENCODERS.values())
    return next(identity for identity in identities if identity is not None)


def encoder_kind(name: str, pretrained: Identity | None) -> EncoderKind:
    if pretrained is None:
        return ENCODERS[name]
    return next(kind for kind in PRETRAINED_ENCODERS.values() if kind.recognises(name, pretrained))


def stored_kind(part: Part) -> EncoderKind:
    return ENCODERS[part.kind] if part.kind in ENCODERS else part.choose(PRETRAINED_ENCODERS)


def load_encoder(folder: Location, device: torch.device) -> Encoder:
    part = Part.open(folder)
    return stored_kind(part).load(part, device)
