"""Options that several commands share."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nlo_core.events import Event, Notice

if TYPE_CHECKING:
    from nlo_core.reading.source import Source

OUTSIDE_DATA = "gpt uses outside data: it was pretrained on other text."

Run = Annotated[str, Argument(metavar="RUN", help="A run folder, or a model folder.")]
Beam = Annotated[int | None, Option(metavar="B", help="Beam search of this width.")]
Prior = Annotated[str | None, Option(metavar="NAME", help="Another prior that the model has: wgan, gmm or flow.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int | None, Option(metavar="S", help="The same seed gives the same text.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
TrackingUri = Annotated[
    str | None,
    Option(metavar="URI", help="The MLflow store. Default: MLFLOW_TRACKING_URI, or a SQLite file of your own."),
]

Corpora = Annotated[
    list[str],
    Argument(metavar="CORPUS...", help="Files, folders, patterns, hf:// data sets, snli, wmt15 or demo (synthetic)."),
]
Column = Annotated[
    list[str] | None, Option(metavar="NAME", help="A table's column of sentences, by name or number. May be repeated.")
]
LabelColumn = Annotated[
    str | None, Option(metavar="NAME", help="Its column of labels; or @file, @folder, @suffix or @none.")
]
GivenColumn = Annotated[str | None, Option(metavar="NAME", help="Its column of sentences that the others answer.")]
Prose = Annotated[bool, Option("--prose", help="Cut running text into sentences.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The text files' encoding.")]

Out = Annotated[str, Option(metavar="RUN", help="The folder for the model, the report and the stages.")]
Preset = Annotated[str | None, Option(metavar="NAME", help="demo, cpu, gpu or paper. Default: by the hardware.")]
Config = Annotated[str | None, Option(metavar="FILE", help="YAML settings, applied over the preset.")]
Workers = Annotated[int | None, Option(metavar="N", help="Training workers. Default: one for each GPU, or two CPUs.")]
Encoder = Annotated[
    str | None,
    Option(metavar="NAME", help="gru, lsa, word2vec, elmo, mlm, a hub model's name or folder, or a word-vector file."),
]
Vectors = Annotated[
    str | None, Option(metavar="FILE", help="Ready-made vectors in place of an encoder: a row for each sentence.")
]
VectorColumn = Annotated[str | None, Option(metavar="NAME", help="Which column or array holds the vectors.")]
Systems = Annotated[
    str | None,
    Option(metavar="A,B", help="Baselines to train too: ngram, nnlm, rnn, gru, lstm, transformer, gpt, arae, seq2seq."),
]
Priors = Annotated[
    str | None, Option("--prior", metavar="A,B", help="wgan, gmm or flow. The first is the model's; all are compared.")
]
Valid = Annotated[str | None, Option(metavar="FILE", help="The corpus's own validation split.")]
Reference = Annotated[str | None, Option(metavar="FILE", help="The corpus's own test split, for scoring.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Allow parts of a finished model to be replaced.")]
TrainingSeed = Annotated[int | None, Option(metavar="S", help="The seed of training and evaluation.")]
Limit = Annotated[int | None, Option(metavar="N", help="Use a seeded sample of N sentences, before splitting.")]
DryRun = Annotated[bool, Option("--dry-run", help="Print the settings and what would run, and stop.")]
Cache = Annotated[str | None, Option(metavar="DIR", help="Keep stages here, to share them between runs.")]
Address = Annotated[
    str | None, Option(metavar="RAY", help="A Ray cluster to join. Default: RAY_ADDRESS, or a private Ray.")
]


def source_opener(arguments: Mapping[str, Any]) -> Callable[..., "Source"]:
    """From a command's arguments, what turns addresses into a `Source` that reads them as those say."""
    from nlo_core.reading.options import ReadOptions
    from nlo_core.reading.source import Source

    others = {name: arguments[name] for name in ("label_column", "given_column", "prose", "encoding")}
    return partial(Source, options=ReadOptions(tuple(arguments["column"] or ()), **others), listener=_tell)


def _tell(event: Event) -> None:
    if isinstance(event, Notice):
        print("Warning: " * event.warning + event.text, file=sys.stderr)
