"""The stage `evaluation`. The table's rows and the studies are tasks for a runner, and their results are gathered."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from nlo_core.baselines import BASELINES
from nlo_core.corpus.shards import sample_texts, training_groups
from nlo_core.corpus.survey import Corpus
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.copies import find_copies
from nlo_core.evaluation.judges import stored_judges
from nlo_core.evaluation.nearest import Nearest, NearestSearch, Search, join_nearest
from nlo_core.evaluation.reconstruction import study_reconstruction
from nlo_core.evaluation.scores import score_row, table_rows
from nlo_core.evaluation.studies.candidates import study_candidates
from nlo_core.evaluation.studies.codes import study_codes
from nlo_core.evaluation.studies.interpolation import study_interpolation
from nlo_core.evaluation.studies.labels import study_labels
from nlo_core.evaluation.studies.neighbours import describe_neighbours, encode_queries
from nlo_core.evaluation.studies.pairs import pair_systems, study_pairs
from nlo_core.evaluation.studies.perplexity import study_perplexity
from nlo_core.evaluation.studies.shifts import study_shifts
from nlo_core.evaluation.studies.vectors import study_vectors
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Summary
from nlo_core.metrics.overlap import copy_rates, union
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform
from nlo_core.networks.wgan_step import GanSettings
from nlo_core.pipeline.memory import scoring_bytes
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key
from nlo_core.storage.parts import Part

Task = Callable[[EvaluationContext], Any]


class EvaluationStage(StageKind):
    """Scores every system of the model, and makes the studies that the report shows."""

    name = "evaluation"
    title = "Evaluate"
    uses_pool = True
    version = 3

    def __init__(self, parts: Sequence[str]) -> None:
        """`parts` names the stages that make the model, with the model's own prior ahead of the others."""
        self._parts = parts

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return [*self._parts, "reference"] if spec.reference else self._parts

    def key(self, spec: RunSpec) -> Key:
        settings = spec.settings
        values = settings.evaluation.in_effect(without=_ignored(spec))
        for key in (f"evaluation.{name}" for name in settings.evaluation.model_names):
            if values.get(key):
                values[key] = settings.model_identity(key)
        return Key(values | settings.sampling.in_effect(only={"noise", "beam", "beam_noise"}) | {"seed": settings.seed})

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        return _evaluate(stage, runner)


def trained_run(spec: RunSpec, stages: Mapping[str, Stage]) -> TrainedRun:
    """The run as measurements see it. At least the corpus's stage must be finished."""
    parts = {name: stage.part for stage in stages.values() if (name := stage.part_name)}
    corpus, vectors = stages["corpus"], stages["vectors"]
    reference = stages["reference"].folder if spec.reference else None
    return TrainedRun(
        spec.settings, spec.survey, spec.encoder, corpus.folder, corpus.summary(), vectors.folder, parts, reference
    )


def _ignored(spec: RunSpec) -> set[str]:
    """The keys of `evaluation` for studies that this run cannot have."""
    settings, survey, encodes = spec.settings, spec.survey, spec.encoder.can_encode
    labelled = survey.labelled and not survey.paired
    has_language_model = any(BASELINES[name].is_language_model for name in settings.systems)
    used = {
        "interpolations": encodes,
        "neighbours": encodes,
        "candidates": encodes,
        "shifts": encodes and labelled,
        "steered_samples": labelled or settings.of(GanSettings).codes,
        "pairs": survey.paired,
        "judge": survey.paired,
        "perplexity_sentences": has_language_model,
        "openings": has_language_model,
        "length_rewards": has_language_model,
    }
    return {key for key in used if not used[key]}


def _evaluate(stage: Stage, runner: Runner) -> Summary:
    run, folder, earlier = trained_run(stage.spec, stage.ancestors), stage.folder, stage.ancestors
    # The real-text row is drawn from the training split, and every row must have as many samples.
    count = min(run.settings.evaluation.samples, run.corpus_summary["sentences"]["train"])
    rows: list[Task] = [partial(score_row, row, count, folder / "samples") for row in table_rows(run.settings)]
    pairs = [partial(study_pairs, system) for system in pair_systems(run)] if run.survey.paired else []
    likelihoods = [partial(study_perplexity, name) for name in run.language_models]
    studies = _studies(run, count)
    tasks: list[Task] = [*rows, *pairs, *likelihoods, *studies.values()]
    with stored_judges(run.settings.evaluation, folder / "judges") as judges:
        memory = scoring_bytes(stage.spec, earlier, count)
        results = iter(runner.map_with(partial(EvaluationContext, run, judges), tasks, memory))
    scored, judged = [next(results) for _ in rows], [next(results) for _ in pairs]
    perplexities = [row for _ in likelihoods if (row := next(results))]
    findings = dict(zip(studies, results, strict=True))

    queries = findings.pop("queries", [])
    mean = Gaussian.load(Part.open(earlier["gaussian"].part), torch.device("cpu")).mean
    centre = Transform.load(earlier["transform"].part).undo(mean).numpy()
    vectors = np.concatenate([np.empty((0, len(centre))), *(group.vectors for group in queries)])
    copyable = union(hashes.copyable() for _, hashes in scored)
    copied = find_copies(run.corpus, copyable, runner.map)
    reconstruction = findings.pop("reconstruction")
    held_out = reconstruction.pop("held_out")
    nearest, control = _nearest(run, [Search(vectors, centre), Search(held_out.vectors)], runner)
    findings["neighbours"] = queries and {"rows": describe_neighbours(queries, nearest, run.report_filter)}
    findings["pairs"] = judged and {"judge": run.settings.evaluation.judge, "rows": judged}
    findings["perplexity"] = perplexities and {"rows": perplexities}
    reconstruction["nearest"] = {
        "bleu": held_out.compare(control.texts[:, 0].tolist(), None)["bleu"],
        "cosine": 1 - float(control.distances.mean()),
    }
    return {
        "protocol": reconstruction.pop("protocol"),
        "refused_held_out": reconstruction.pop("refused"),
        "reconstruction": reconstruction,
        "rows": [scores | copy_rates(hashes, copied) for scores, hashes in scored],
        "studies": {name: study for name, study in findings.items() if study},
    }


def _nearest(run: TrainedRun, searches: list[Search], runner: Runner) -> list[Nearest]:
    set_up, groups = partial(NearestSearch, run.corpus, run.vectors, searches), training_groups(run.corpus)
    if runner.uses_gpus and len(groups) > 1:
        return join_nearest(runner.map_with(set_up, groups))
    return join_nearest(runner.map(set_up(torch.device("cpu")), groups))


def _studies(run: TrainedRun, count: int) -> dict[str, Task]:
    settings, labelled, encodes = run.settings, run.survey.labelled and not run.survey.paired, run.encoder.can_encode
    wanted: dict[str, tuple[object, Task]] = {
        "labels": (labelled, study_labels),
        "shifts": (labelled and encodes and settings.evaluation.shifts, study_shifts),
        "candidates": (encodes and settings.evaluation.candidates > 1, study_candidates),
        "codes": (True, study_codes),
        "vectors": (True, study_vectors),
        "interpolation": (encodes and settings.evaluation.interpolations, study_interpolation),
        "queries": (encodes and settings.evaluation.neighbours, partial(encode_queries, run.generators)),
        "reconstruction": (True, partial(_reconstruction, count)),
    }
    return {name: study for name, (applies, study) in wanted.items() if applies}


def _reconstruction(count: int, context: EvaluationContext) -> Summary:
    judges = {"frechet_encoder": context.settings.frechet_encoder, "mauve_featuriser": context.settings.mauve}
    held_out = sample_texts(context.run.shards_of("reference"), "reference", context.settings.max_reference)
    refused = context.outlines.filter.passes(held_out).count(False) / len(held_out)
    return study_reconstruction(context) | {"protocol": context.scorer.protocol(count) | judges, "refused": refused}
