"""What a run was made from: its code, its settings and its text."""

import hashlib
import json
import os
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.pipeline.plan import Plan
from nlo_core.settings.flat import Flat

if TYPE_CHECKING:
    from mlflow.entities import DatasetInput

COMMIT = "mlflow.source.git.commit"
_CHOICES = ("preset", "seed", "prior", "other_priors", "systems", "encoder.name", "decoder.name")
"""The settings that choose a run's stages, and so need not be in any stage's key."""
_DIGEST_CHARACTERS = 32  # MLflow takes at most 36
_MOST_FILES = 20


def code_tags() -> dict[str, str]:
    """nlo's own commit: from NLO_COMMIT, from its checkout, or from pip's record of an install from git."""
    if commit := os.environ.get("NLO_COMMIT"):
        return {COMMIT: commit}
    root = Path(__file__).parents[2]

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, check=True).stdout.strip()

    with suppress(OSError, subprocess.CalledProcessError):
        if (root / ".git").exists():  # or git would find whichever repository holds the environment
            changed = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
            return {COMMIT: git("rev-parse", "HEAD"), "mlflow.source.git.dirty": str(bool(changed)).lower()}
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("nlo").read_text("direct_url.json") or "{}")
        return {COMMIT: origin["vcs_info"]["commit_id"]}
    return {}


def used_settings(plan: Plan) -> Flat:
    """The settings that decide what the run makes, and those of `compute`."""
    used = {*plan.used_settings(), *_CHOICES}
    return {key: value for key, value in plan.settings.flat().items() if key in used or key.startswith("compute.")}


def corpus_digest(plan: Plan) -> str:
    return plan.survey.digest[:_DIGEST_CHARACTERS]


def corpus_dataset(plan: Plan, source: Source | None) -> "DatasetInput":
    """`source` is the user's files, if the command was given them."""
    return _dataset("training", plan.survey.names, source, corpus_digest(plan), plan.survey.sentences)


def reference_dataset(plan: Plan, source: Source | None) -> "DatasetInput":
    """The text that the run was scored on. With no `source` of its own, it was held out of the corpus."""
    folder, digest, sentences = plan.trained_run().shards_of("reference"), hashlib.sha256(), 0
    for name in shard_names(folder, "reference"):
        texts = read_shard(folder / name, ["text"])["text"].to_pylist()
        digest.update("".join(f"{text}\n" for text in texts).encode())
        sentences += len(texts)
    names = source.names if source else [f"reference split of {', '.join(plan.survey.names)}"]
    return _dataset("evaluation", names, source, digest.hexdigest()[:_DIGEST_CHARACTERS], sentences)


def _dataset(context: str, names: list[str], source: Source | None, digest: str, sentences: int) -> "DatasetInput":
    from mlflow.entities import Dataset, DatasetInput, InputTag

    files = [str(file.location) for file in source.files[:_MOST_FILES]] if source else []
    kind, place = "s3" if files and files[0].startswith("s3://") else "local", {"uri": ", ".join(files or names)}
    profile = json.dumps({"num_rows": sentences})
    dataset = Dataset(", ".join(names)[:500], digest, kind, json.dumps(place), profile=profile)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])
