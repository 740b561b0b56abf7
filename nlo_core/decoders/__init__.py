"""Vector to sentence. A decoder is one file here, and one line in a table."""

from typing import TYPE_CHECKING

from nlo_core.settings.table import Table

if TYPE_CHECKING:
    from nlo_core.decoders.kind import DecoderKind

DECODERS: Table["DecoderKind"] = Table(
    __name__,
    {
        "gru": "gru.Gru",
        "lstm": "lstm.Lstm",
        "transformer": "transformer.Transformer",
    },
    base="kind.DecoderKind",
)
"""The decoders that learn from the corpus alone, by the name that `--decoder` takes."""

PRETRAINED_DECODERS: Table["DecoderKind"] = Table(__name__, {"causal-lm": "pretrained.Pretrained"})
"""What any other name is taken for."""
