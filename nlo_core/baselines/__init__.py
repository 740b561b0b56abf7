"""The systems that outlines are compared with. A baseline is one file here, and one line in the table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nlo_core.settings.table import Table

if TYPE_CHECKING:
    from nlo_core.baselines.kind import BaselineKind

BASELINES: Table["BaselineKind"] = Table(
    __name__,
    {
        "ngram": "ngram.Ngram",
        "nnlm": "nnlm.Nnlm",
        "rnn": "rnn.Rnn",
        "gru": "gru.Gru",
        "lstm": "lstm.Lstm",
        "transformer": "transformer.Transformer",
        "gpt": "gpt.Gpt",
        "arae": "arae.Arae",
        "seq2seq": "seq2seq.Seq2seq",
    },
    base="kind.BaselineKind",
)


def outside_data_notices(systems: Iterable[str]) -> list[str]:
    """A line for each of these systems that was pretrained, to be shown wherever its text or its scores are."""
    marked = (name for name in dict.fromkeys(systems) if name in BASELINES and BASELINES[name].outside_data)
    return [f"{name} uses outside data: it was pretrained on other text." for name in marked]
