"""Tiny settings, and ways to run the product on them."""

import json
import os
import random
import re
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from nlo_core.corpus import demo
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.tokenisers import WordTokeniser
from nlo_core.events import ignore
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderShape
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.driver import drive
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.settings import SettingsFile, read_settings
from nlo_core.pipeline.stages.components import new_objective
from nlo_core.storage.location import Location

NLO = [sys.executable, "-m", "ray_jobs"]
DATA = Path(__file__).parent / "data"
CORPORA = Path(os.environ.get("NLO_TEST_CORPORA", Path(__file__).parents[2] / "shared" / "data"))

NETWORKS = ["encoder", "decoder", "gan", "flow"]
BASELINES = ["nnlm", "rnn", "gru", "lstm", "transformer", "arae", "seq2seq"]
"""Those that take steps and need no download."""
TINY_FILE = Path(__file__).with_name("tiny.yaml")
TINY = read_settings(Location.parse(TINY_FILE)).values
EVERYTHING = {"systems": ",".join(["ngram", *BASELINES]), "gan.codes": 3, "other_priors": "flow"}
EVERYTHING |= {"transformer.muon": True}
PAIRS = ReadOptions(label_column="label", given_column="given")
MARKUP = '=1+1 <img src=x onerror="document.title=`broken`">'
PAIR_FLAGS = ["--label-column", "label", "--given-column", "given"]


def flags(changes=None):
    """The tiny settings, as command-line options."""
    assignments = [f"--set={key}={value}" for key, value in (changes or {}).items()]
    return ["--preset", "demo", "--config", str(TINY_FILE), *assignments]


def demo_lines(count, seed=0):
    return [text for text, _ in demo.corpus(count, seed)]


def verdicts(count, seed=0):
    """Short sentences whose last word is their label, which a tiny model learns."""
    slots = ["one two three four five six", "red tall old shy wet odd", "cats men owls cows ants bees"]
    slots += ["ate sang ran dug hid swam", "here there today then again twice", "well well badly"]
    rng = random.Random(seed)
    return [" ".join(rng.choice(slot.split()) for slot in slots) for _ in range(count)]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_pairs(folder, count):
    """A table whose `text` repeats its `given` sentence, or is another one, as its `label` says."""
    lines = demo_lines(count)
    rows = (
        {"text": lines[row - row % 2], "given": line, "label": "other" if row % 2 else "same"}
        for row, line in enumerate(lines)
    )
    return write_lines(folder / "pairs.jsonl", map(json.dumps, rows))


def real_corpus(name):
    if not (CORPORA / name).exists():
        pytest.skip(f"needs {name} under NLO_TEST_CORPORA")
    return CORPORA / name


def request_for(file, out, changes=None, *, cache=None, preset="demo", base=TINY, vectors=None, **own_splits):
    """What `nlo train --preset PRESET --overwrite` would ask for, with no check that each setting is used."""
    text = file
    if not isinstance(file, Source):
        text = Source(str(file), options=PAIRS if Path(file).name == "pairs.jsonl" else None)
    splits = {split: path if isinstance(path, Source) else Source(str(path)) for split, path in own_splits.items()}
    corpus = Corpus(text, vectors=vectors, **splits)
    settings = SettingsFile(base | (changes or {}), resolved=True)
    cache = cache and Location.parse(cache)
    return TrainingRequest(RunFolder(Location.parse(out)), corpus, preset, settings, cache=cache, overwrite=True)


@dataclass
class PlannedBuilder:
    """A plan, and a builder for its stages one at a time."""

    plan: Plan
    builder: Builder

    def build(self, stage):
        self.builder.build([stage])


def builder_for(file, cache, changes=None, *, listener=ignore, device="cpu", **options):
    request = request_for(file, f"{cache}/no-run", changes, cache=cache, **options)
    runner = LocalRunner(torch.device(device), listener)
    return PlannedBuilder(request.plan(ignore), Builder(runner, listener, request.corpus))


def build_through(builder, name):
    for stage in builder.plan.stages.values():
        builder.build(stage)
        if stage.name == name:
            return builder.plan
    raise KeyError(name)


def objective_of(plan, name, workers):
    """What the stage would train, before its first step."""
    return new_objective(plan.stages[name], workers)


def numbered_tokens(size):
    """A tokeniser with this many ids, for tests that feed a decoder ids and no text."""
    return WordTokeniser([str(number) for number in range(2, size)])


def gru_decoder(*shape, **more):
    return GruDecoder(GruDecoderShape(*shape, **more), numbered_tokens(shape[0]))


def first_gradients(plan, workers):
    """Of each network's first step, as its optimisers see them."""
    found = {}
    for network in (stage.name for stage in plan.networks()):
        objective = objective_of(plan, network, workers)
        objective.step(1, next(objective.batches(0)))
        parameters = objective.networks.named_parameters()
        found |= {f"{network}/{name}": p.grad.clone() for name, p in parameters if p.grad is not None}
    return found


def train_here(file, out, changes=None, *, listener=ignore, device="cpu", **options):
    """A whole run in this process, with no Ray and no MLflow."""
    job = request_for(file, out, changes, **options).job(listener)
    drive(job, lambda _, heard: nullcontext(LocalRunner(torch.device(device), heard)), listener)
    return job.plan


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

    @property
    def stages(self):
        """The state of each stage in the table of `--dry-run`."""
        return dict(re.findall(r"^  (\S+) +(would run|finished)\b", self.out, re.M))

    @property
    def would_run(self):
        assert self.stages
        return [name for name, state in self.stages.items() if state == "would run"]

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *words, status=2):
        """One message, with these words and no traceback."""
        assert self.status == status, self.err
        assert "Traceback" not in self.err
        (message,) = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        for word in words:
            assert str(word) in message


def run_nlo(*arguments, timeout=600, **options):
    """The program in a process of its own."""
    done = subprocess.run([*NLO, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def make_decoder(vocabulary=5, hidden=6, tied=False, max_tokens=8, **more):
    """In float64, with weights so large that its outputs differ sharply."""
    torch.manual_seed(0)
    decoder = gru_decoder(vocabulary, 4, 3, hidden, tied, max_tokens, **more).double().requires_grad_(False)
    for parameter in decoder.parameters():
        parameter.normal_()
    return decoder


def with_pretend_gpu():
    """Variables under which a new process has a pretend GPU, if its CUDA_VISIBLE_DEVICES names one."""
    return {"NLO_TEST_PRETEND_GPU": "1"}
