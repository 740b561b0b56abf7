"""Scoring a trained run on other text. The run's own settings, model and report stay as they are."""

import hashlib
from dataclasses import replace

from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder

_LEAST_SENTENCES = 20
"""The scorer's language model is fitted on the reference, and fewer sentences than this say nothing."""


class ReferenceJob(Job):
    def __init__(self, plan: Plan, folder: RunFolder, reference: Source) -> None:
        if not plan.spec.encoder.can_encode:
            raise NloError(f"{folder.root} was trained on ready-made vectors, so it cannot encode another reference.")
        spec = replace(plan.spec, reference=_checked_digest(reference, plan.survey.paired))
        super().__init__(Plan(spec, plan.cache, plan.stored_keys), folder, Corpus(reference))
        self.report = folder.root / "reports" / self.plan.evaluation.key

    def begin(self) -> None:
        """Nothing is about to be trained."""

    def publish_model(self, plan: Plan) -> None:
        """The model is the run's own."""


def _checked_digest(reference: Source, paired: bool) -> str:
    """Read the text once, refuse it if it cannot serve, and return a hash of its rows."""
    reference.require_files()
    digest, sentences = hashlib.sha256(), 0
    for _, batch in reference.batches():
        if paired and batch["given"].null_count:
            raise NloError("This model was trained on pairs, so --reference needs --given-column.")
        for row in zip(*(batch[name].to_pylist() for name in ("text", "label", "given")), strict=True):
            digest.update(repr(row).encode())
        sentences += len(batch)
    reference.require_columns()
    if sentences < _LEAST_SENTENCES:
        raise NloError(f"--reference has {sentences} sentences. Scoring needs {_LEAST_SENTENCES}, and wants thousands.")
    return digest.hexdigest()
