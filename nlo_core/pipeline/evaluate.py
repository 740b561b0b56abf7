"""The evaluation stage: the table's rows and the studies are tasks for a runner, and their results are gathered."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from nlo_core.corpus.shards import training_groups
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.copies import find_copies
from nlo_core.evaluation.judges import stored_judges
from nlo_core.evaluation.reconstruction import study_reconstruction
from nlo_core.evaluation.scores import score_row, table_rows
from nlo_core.evaluation.search import Nearest, NearestSearch, Search, nearest_of
from nlo_core.evaluation.studies.candidates import study_candidates
from nlo_core.evaluation.studies.codes import study_codes
from nlo_core.evaluation.studies.interpolation import study_interpolation
from nlo_core.evaluation.studies.labels import study_labels
from nlo_core.evaluation.studies.neighbours import describe_neighbours, encode_queries
from nlo_core.evaluation.studies.pairs import pair_systems, study_pairs
from nlo_core.evaluation.studies.perplexity import study_perplexity
from nlo_core.evaluation.studies.shifts import study_shifts
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.metrics.overlap import copy_rates, union
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.memory import scoring_bytes
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Runner
from nlo_core.storage.parts import Part
from nlo_core.training.component import Summary

Task = Callable[[EvaluationContext], Any]


def build_evaluation(plan: Plan, runner: Runner) -> Summary:
    run, folder = plan.trained_run(), plan.evaluation.folder
    # The real-text row is drawn from the training split, and every row must have as many samples.
    count = min(run.settings.evaluation.samples, run.corpus_summary["sentences"]["train"])
    rows: list[Task] = [partial(score_row, row, count, folder / "samples") for row in table_rows(run)]
    pairs = [partial(study_pairs, system) for system in pair_systems(run)] if run.survey.paired else []
    likelihoods, studies = [partial(study_perplexity, name) for name in run.language_models], _studies(run, count)
    tasks: list[Task] = [*rows, *pairs, *likelihoods, *studies.values()]
    with stored_judges(run.settings.evaluation, folder / "judges") as judges:
        results = iter(runner.map_with(partial(EvaluationContext, run, judges), tasks, scoring_bytes(plan, count)))
    scored, judged = [next(results) for _ in rows], [next(results) for _ in pairs]
    perplexities = [row for _ in likelihoods if (row := next(results))]
    found = dict(zip(studies, results, strict=True))

    queries = found.pop("queries", [])
    mean = Gaussian.load(Part.open(plan.gaussian.part), torch.device("cpu")).mean
    centre = Transform.load(plan.transform.part).undo(mean).numpy()
    vectors = np.concatenate([np.empty((0, len(centre))), *(group.vectors for group in queries)])
    copyable = union(hashes.copyable() for _, hashes in scored)
    copied = find_copies(run.corpus, copyable, run.settings.text_version, runner.map)
    reconstruction = found.pop("reconstruction")
    held_out = reconstruction.pop("held_out")
    nearest, control = _nearest(run, [Search(vectors, centre), Search(held_out.vectors)], runner)
    found["neighbours"] = queries and {"rows": describe_neighbours(queries, nearest)}
    found["pairs"] = judged and {"judge": plan.settings.evaluation.judge, "rows": judged}
    found["perplexity"] = perplexities and {"rows": perplexities}
    reconstruction["nearest"] = {
        "bleu": held_out.compare(control.texts.tolist(), None)["bleu"],
        "cosine": 1 - float(control.distances.mean()),
    }
    return {
        "protocol": reconstruction.pop("protocol"),
        "reconstruction": reconstruction,
        "rows": [scores | copy_rates(hashes, copied) for scores, hashes in scored],
        "studies": {name: study for name, study in found.items() if study},
    }


def _nearest(run: TrainedRun, searches: list[Search], runner: Runner) -> list[Nearest]:
    set_up, groups = partial(NearestSearch, run.corpus, run.vectors, searches), training_groups(run.corpus)
    if runner.uses_gpus and len(groups) > 1:
        return nearest_of(runner.map_with(set_up, groups))
    return nearest_of(runner.map(set_up(torch.device("cpu")), groups))


def _studies(run: TrainedRun, count: int) -> dict[str, Task]:
    settings, labelled, encodes = run.settings, run.survey.labelled and not run.survey.paired, run.encoder.can_encode
    wanted: dict[str, tuple[object, Task]] = {
        "labels": (labelled, study_labels),
        "shifts": (labelled and encodes and settings.evaluation.shifts, study_shifts),
        "candidates": (encodes and settings.evaluation.candidates > 1, study_candidates),
        "codes": (True, study_codes),
        "interpolation": (encodes and settings.evaluation.interpolations, study_interpolation),
        "queries": (encodes and settings.evaluation.neighbours, partial(encode_queries, run.generators)),
        "reconstruction": (True, partial(_reconstruction, count)),
    }
    return {name: study for name, (applies, study) in wanted.items() if applies}


def _reconstruction(count: int, context: EvaluationContext) -> Summary:
    protocol = context.scorer.protocol(count) | {"frechet_encoder": context.settings.frechet_encoder}
    return study_reconstruction(context) | {"protocol": protocol}
