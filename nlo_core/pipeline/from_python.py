"""`OutlineModel.train`: a whole run in this process, on sentences that are in memory."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from nlo_core.corpus.in_memory import as_column, as_strings
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.events import Notice
from nlo_core.pipeline.driver import drive, in_this_process
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import read_config
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder
from nlo_core.terminal import Terminal


def train_on_sentences(
    sentences: Iterable[str],
    labels: Iterable[object] | None,
    out: Location,
    preset: str | None,
    config: Mapping[str, Any] | str | os.PathLike[str] | None,
    overwrite: bool,
) -> None:
    folder, rows = RunFolder(out), _rows(sentences, labels)
    settings = read_config(config)
    options = ReadOptions(("text",), None if labels is None else "label", keep_unlabelled=labels is not None)
    with scratch_folder() as scratch, Terminal() as terminal:
        file = Location.parse(scratch) / "sentences.jsonl"
        file.write_bytes("".join(f"{json.dumps(row)}\n" for row in rows).encode())
        corpus = Corpus(Source(str(file), options=options, listener=terminal))
        request = TrainingRequest(
            folder,
            corpus,
            preset,
            settings,
            overwrite=overwrite,
            overwrite_option="overwrite=True",
            lasting_files=False,
        )
        job = request.job(terminal)
        metrics = drive(job, in_this_process, terminal)
        terminal(Notice(metrics["verdict"]["summary"]))
        for finding in metrics["verdict"]["findings"]:
            terminal(Notice("{question} {answer}. {reason}".format(**finding)))
        terminal(Notice(f"Report: {folder.report / 'report.html'}"))


def _rows(sentences: Iterable[str], labels: Iterable[object] | None) -> list[dict[str, str | None]]:
    texts = as_strings(sentences, "train")
    if labels is None:
        return [{"text": text} for text in texts]
    values, names = as_column(labels, "labels", "label"), getattr(getattr(labels, "features", None), "names", None)
    if len(values) != len(texts):
        raise NloError(f"There are {len(texts):,} sentences and {len(values):,} labels. Give one label for each.")
    if names:  # a Hugging Face column of class numbers, with -1 for none
        values = [names[label] if label is not None and label >= 0 else None for label in values]
    spelt = [
        None if str(label) in ("None", "nan", "<NA>") and not isinstance(label, str) else str(label) for label in values
    ]
    if len(set(filter(None, spelt))) < 2:
        raise NloError("labels needs two different labels or more. Leave it out to train without.")
    return [{"text": text, "label": label} for text, label in zip(texts, spelt, strict=True)]
