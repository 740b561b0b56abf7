"""Tiny settings, and ways to run the product on them."""

import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from nlo_core.corpus import demo
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus, survey
from nlo_core.corpus.tokenisers import WordTokeniser
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.events import ignore
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderShape
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.fit import new_objective
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.storage.location import Location

NLO = [sys.executable, "-m", "ray_jobs"]
DATA = Path(__file__).parent / "data"
CORPORA = Path(os.environ.get("NLO_TEST_CORPORA", Path(__file__).parents[2] / "shared" / "data"))

NETWORKS = ["encoder", "decoder", "gan", "flow"]
BASELINES = ["nnlm", "rnn", "gru", "lstm", "transformer", "arae", "seq2seq"]
"""Those that take steps and need no download."""
TINY = {
    "corpus.reference_share": 0.45,
    "tokeniser.size": 400,
    "encoder.embedding": 16,
    "encoder.hidden": 24,
    "encoder.bottleneck": 8,
    "encoder.steps": 50,
    "encoder.batch_size": 16,
    "decoder.embedding": 16,
    "decoder.hidden": 24,
    "decoder.dropout": 0.1,
    "decoder.steps": 75,
    "decoder.batch_size": 16,
    "gan.hidden": 16,
    "gan.noise_size": 8,
    "gan.batch_size": 16,
    "gan.steps": 50,
    "evaluation.samples": 100,
    "evaluation.temperatures": [0.7, 1.0],
    "evaluation.reconstructions": 50,
    "evaluation.interpolations": 2,
    "evaluation.neighbours": 10,
    "evaluation.steered_samples": 60,
    "evaluation.pairs": 30,
    "arae.width": 8,
    "lsa.width": 8,
    "word2vec.width": 8,
    "elmo.hidden": 16,
    "elmo.steps": 50,
    "elmo.batch_size": 16,
    "mlm.hidden": 16,
    "mlm.steps": 75,
    "mlm.batch_size": 16,
    "gmm.components": 4,
    "flow.hidden": 16,
    "flow.steps": 50,
    "flow.batch_size": 16,
    "nnlm.ngram_weight": 0.5,
    "transformer.heads": 2,
    "transformer.dropout": 0.1,
} | {
    f"{name}.{key}": value
    for name in BASELINES
    for key, value in {"embedding": 16, "hidden": 24, "steps": 50, "batch_size": 16}.items()
    if key != "embedding" or name not in ("rnn", "transformer")
}
EVERYTHING = {"systems": ",".join(["ngram", *BASELINES]), "gan.codes": 3, "other_priors": "flow"}
PAIRS = ReadOptions(label_column="label", given_column="given")
PAIR_FLAGS = ["--label-column", "label", "--given-column", "given"]


def flags(changes=None):
    """The tiny settings, as command-line options."""
    assignments = [f"--set={key}={value}" for key, value in (TINY | (changes or {})).items()]
    return ["--preset", "demo", *assignments]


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


def builder_for(
    file, cache, changes=None, *, listener=ignore, device="cpu", preset="demo", base=TINY, vectors=None, **own_splits
):
    settings = resolve_settings(preset, base | (changes or {}))
    text = (
        file
        if isinstance(file, Source)
        else Source(str(file), options=PAIRS if Path(file).name == "pairs.jsonl" else None)
    )
    corpus = Corpus(text, vectors=vectors, **{split: Source(str(path)) for split, path in own_splits.items()})
    surveyed = survey(corpus, settings.corpus)
    plan = Plan(settings, surveyed, identify_pretrained(settings.encoder.name, vectors), Location.parse(cache))
    return Builder(plan, LocalRunner(torch.device(device), listener), listener, corpus)


def build_through(builder, name):
    for stage in [*builder.plan.training_stages(), builder.plan.evaluation]:
        builder.build(stage)
        if stage.name == name:
            return builder.plan
    raise KeyError(name)


def objective_of(plan, name, workers):
    """What the stage would train, before its first step."""
    return new_objective(plan, plan.stages[name], workers)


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


def train_here(file, out, changes=None, **options):
    """A whole run in this process, with no Ray and no MLflow."""
    folder = RunFolder(Location.parse(out))
    with folder.locked():
        plan = build_through(builder_for(file, out / "stages", changes, **options), "evaluation")
        folder.publish_model(plan)
        folder.publish_report(plan)
    return plan


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return self.out.splitlines()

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
