"""From a setting or a stored part to its kind of decoder."""

from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoders import DECODERS, PRETRAINED_DECODERS
from nlo_core.decoders.kind import DecoderKind
from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.storage.parts import Part


def decoder_kind(name: str) -> DecoderKind:
    return DECODERS[name] if name in DECODERS else next(iter(PRETRAINED_DECODERS.values()))


def stored_kind(part: Part) -> DecoderKind:
    part = part.unwrapped()
    return DECODERS[part.kind] if part.kind in DECODERS else part.choose(PRETRAINED_DECODERS)


def load_decoder(part: Part, tokeniser: Tokeniser) -> NeuralDecoder:
    return stored_kind(part).load_whole(part, tokeniser)
