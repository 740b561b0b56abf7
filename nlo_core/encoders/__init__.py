"""Sentence to vector. An encoder is one file here, and one line in a table."""

from typing import TYPE_CHECKING

from nlo_core.settings.table import Table

if TYPE_CHECKING:
    from nlo_core.encoders.kind import EncoderKind, PretrainedKind

ENCODERS: Table["EncoderKind"] = Table(
    __name__,
    {
        "gru": "gru.Gru",
        "lsa": "lsa.Lsa",
        "word2vec": "word2vec.Word2vec",
        "elmo": "elmo.Elmo",
        "mlm": "mlm.Mlm",
    },
    base="kind.EncoderKind",
)
"""The encoders that learn from the corpus, by the name that `--encoder` takes."""

PRETRAINED_ENCODERS: Table["PretrainedKind"] = Table(
    __name__,
    {
        "external": "external.External",
        "word-vectors": "word2vec.WordVectorFile",
        "sentence-transformers": "pretrained.Pretrained",
    },
)
"""The encoders that the user brings. The first to recognise what `--encoder` names is used."""
