"""Vector to sentence. A decoder is one file here, and one line in the table."""

from typing import TYPE_CHECKING

from nlo_core.settings.table import Table

if TYPE_CHECKING:
    from nlo_core.decoders.kind import DecoderKind

DECODERS: Table["DecoderKind"] = Table(
    __name__,
    {
        "gru": "gru.Gru",
    },
)
