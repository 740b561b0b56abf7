"""The paper's section 4: linear against gradient interpolation between held-out sentences."""

from statistics import fmean

import torch

from nlo_core.corpus.text import identity
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.metrics.bleu import bleu
from nlo_core.networks.conditions import UNSTEERED

_POINTS, _SHOWN = 7, 2


def study_interpolation(context: EvaluationContext) -> Summary | None:
    """A path arrives if its last sentence has the target's words. `None` if there are no two sentences to join.

    The ends are validation sentences: FPPL's model is fitted on the reference, and would favour its sentences.
    """
    outlines, wanted = context.outlines, context.settings.interpolations
    usable = [row["text"] for row in context.rows("valid", 3 * wanted) if outlines.can_write(row["text"])]
    if not (count := min(wanted, len(usable) // 2)):
        return None
    starts, ends = usable[:count], usable[count : 2 * count]

    def write(vectors: torch.Tensor) -> list[str]:
        return outlines.writer.write(vectors, Strategy(), torch.Generator())

    chosen = context.rows_to_show(starts, ends, most=_SHOWN)
    rows, examples = [], [{"start": starts[at], "end": ends[at]} for at in chosen]
    shown: dict[str, list[list[str]]] = {}
    for method in ("linear", "gradient"):
        lines = write(outlines.paths(starts, ends, method, _POINTS).flatten(0, 1))
        paths = [lines[at : at + _POINTS] for at in range(0, len(lines), _POINTS)]
        shown[method] = [outlines.filter.redacted(paths[at]) for at in chosen]
        rows.append(
            {
                "method": method,
                "arrives": fmean(identity(path[-1]) == identity(end) for path, end in zip(paths, ends, strict=True)),
                "end_bleu": bleu([path[-1] for path in paths], ends),
                "fppl": context.scorer.fppl([text for path in paths for text in path[1:-1]]),
                "distinct": fmean(len(set(path)) for path in paths),
            }
        )
    return {
        "pairs": count,
        "steps": _POINTS,
        "real_fppl": context.scorer.fppl(starts + ends),
        "rows": rows,
        "examples": [ends | {method: paths[at] for method, paths in shown.items()} for at, ends in enumerate(examples)],
        "noise": outlines.filter.redacted(write(outlines.noise_path(_POINTS, context.seed, UNSTEERED))),
    }
