"""A corpus as the arguments of `nlo train`, for a command that the user can paste in any folder."""

import os
import re
from dataclasses import asdict

from nlo_core.corpus.reading.hub import NAMED
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import DEMO
from nlo_core.corpus.survey import Corpus, Survey
from nlo_core.storage.location import Location


def corpus_arguments(corpus: Corpus) -> list[str]:
    """The user's files, and the options with which they were read."""
    arguments = [*map(_from_anywhere, corpus.text.addresses), *_options(corpus.text.options)]
    for source, split in corpus.with_splits():
        if split:
            arguments += [f"--{split}", _from_anywhere(source.addresses[0])]
    if vectors := corpus.vectors:
        arguments += ["--vectors", _from_anywhere(vectors.name)]
        arguments += ["--vector-column", vectors.column] if vectors.column else []
    return arguments


def shard_arguments(shards: Location, survey: Survey) -> list[str]:
    """A run's own copy of its sentences, in the folder of its `corpus` stage, with the same splits."""
    label, given = "label" if survey.labelled else None, "given" if survey.paired else None
    options = _options(ReadOptions(("text",), label, given, keep_unlabelled=survey.keeps_unlabelled))
    return [str(shards / "train"), *options, "--valid", str(shards / "valid"), "--reference", str(shards / "reference")]


def _options(options: ReadOptions) -> list[str]:
    arguments = [part for column in options.columns for part in ("--column", column)]
    for name, value in asdict(options).items():
        if name != "columns" and value != getattr(ReadOptions(), name):
            option = f"--{name.replace('_', '-')}"
            arguments += [option] if value is True else [option, str(value)]
    return arguments


def _from_anywhere(address: str) -> str:
    """A local path becomes absolute. An address loses any password, since people pass reports on."""
    if "://" in address:
        return re.sub(r"(?<=://)[^/]*@", "", address, count=1)
    built_in = address == DEMO or (address in NAMED and not os.path.isfile(address))
    return address if built_in else str(Location.parse(address))
