"""A whole run in this process, with no Ray."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from nlo_core.corpus.in_memory import as_column, as_strings
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice
from nlo_core.kernels.devices import cpu_count, pick_device
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.memory import check_memory
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import ThreadedRunner
from nlo_core.pipeline.settings import read_settings, resolve_settings, useful_threads
from nlo_core.settings.flat import flatten
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder
from nlo_core.terminal import Terminal

_MOST_ACTORS = 4  # threads share the interpreter's lock, and each holds a copy of the model


def runner_without_ray(plan: Plan, listener: Listener) -> ThreadedRunner:
    """It uses the threads that Ray would give one worker, and so gives the same weights."""
    compute, device = plan.settings.compute, pick_device(plan.settings.compute.device)
    threads = {
        stage.name: compute.threads or min(cpu_count(), useful_threads(plan.settings, stage.name))
        for stage in plan.networks()
    }
    actors = 1 if device.type == "cuda" else compute.actors or min(cpu_count(), _MOST_ACTORS)
    return ThreadedRunner(device, listener, threads, actors)


def train_on_sentences(
    sentences: Iterable[str],
    labels: Iterable[object] | None,
    out: Location,
    preset: str | None,
    config: Mapping[str, Any] | str | os.PathLike[str] | None,
    overwrite: bool,
) -> None:
    folder, rows = RunFolder(out), _rows(sentences, labels)
    folder.check_usable()
    overrides = flatten(config or {}) if isinstance(config, Mapping | None) else read_settings(Location.parse(config))
    overrides = {"preset_revision": folder.preset_revision()} | overrides
    device = pick_device(resolve_settings("cpu", overrides).compute.device)
    settings = resolve_settings(
        preset or overrides.get("preset") or ("gpu" if device.type == "cuda" else "cpu"), overrides
    )
    label_column = None if labels is None else "label"
    options = ReadOptions(("text",), label_column, keep_unlabelled=labels is not None, version=settings.text_version)
    with scratch_folder() as scratch, Terminal() as terminal:
        file = Location.parse(scratch) / "sentences.jsonl"
        file.write_bytes("".join(f"{json.dumps(row)}\n" for row in rows).encode())
        corpus = Corpus(Source(str(file), options=options, listener=terminal))
        plan = Plan(
            settings, survey(corpus, settings.corpus), identify_pretrained(settings.encoder.name), folder.stages
        )
        plan = folder.keeping_priors(plan)
        plan.check_judges()
        plan.check_installed()
        if device.type == "cpu":
            check_memory(plan)
        with folder.locked():
            folder.check_overwrite(plan, overwrite, "overwrite=True")
            folder.begin(plan)
            builder = Builder(plan, runner_without_ray(plan, terminal), terminal, corpus)
            for stage in plan.training_stages():
                builder.build(stage)
            folder.publish_model(plan)
            builder.build(plan.evaluation)
            metrics = folder.publish_report(plan)
        for finding in metrics["verdict"]["findings"]:
            terminal(Notice("{question} {answer}. {reason}".format(**finding)))
        terminal(Notice(f"Report: {folder.report / 'report.html'}"))


def _rows(sentences: Iterable[str], labels: Iterable[object] | None) -> list[dict[str, str | None]]:
    texts = as_strings(sentences, "train")
    if labels is None:
        return [{"text": text} for text in texts]
    given, names = as_column(labels, "labels", "label"), getattr(getattr(labels, "features", None), "names", None)
    if len(given) != len(texts):
        raise NloError(f"There are {len(texts):,} sentences and {len(given):,} labels. Give one label for each.")
    if names:  # a Hugging Face column of class numbers, with -1 for none
        given = [names[label] if label is not None and label >= 0 else None for label in given]
    spelt = [
        None if str(label) in ("None", "nan", "<NA>") and not isinstance(label, str) else str(label) for label in given
    ]
    if len(set(filter(None, spelt))) < 2:
        raise NloError("labels needs two different labels or more. Leave it out to train without.")
    return [{"text": text, "label": label} for text, label in zip(texts, spelt, strict=True)]
