"""The tables that `nlo compare` writes: runs, replicates or trials side by side, and the paper's Tables 1 and 6."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nlo_core.errors import NloError
from nlo_core.evaluation.comparing.results import Results, why_not_comparable
from nlo_core.evaluation.comparing.table import Cell, Figure, Table
from nlo_core.evaluation.report.figures import row_name
from nlo_core.evaluation.report.points import POINTS
from nlo_core.settings.flat import Flat

_AT_MATCHED_FPPL = {f"comparison/outlines/{name}": f"RPPL at {point.title}" for name, point in POINTS.items()}
_SCORES = {
    **{name: (title, ".1f") for name, title in _AT_MATCHED_FPPL.items()},
    "fppl": ("FPPL at T=1", ".1f"),
    "rppl": ("RPPL at T=1", ".1f"),
    "copy_rate": ("copies at T=1", ".1%"),
    "reconstruction_bleu": ("BLEU-4", ".1f"),
}
"""The heading and the rounding of each figure in a table of runs."""
_OF_A_TRIAL = {
    "rppl": ("RPPL", ".1f"),
    "fppl": ("FPPL", ".1f"),
    "mauve": ("MAUVE", ".3f"),
    "copies": ("copies", ".1%"),
    "classifier": ("classifier", ".1%"),
    "bleu": ("BLEU-4", ".1f"),
}
_INTERVALS = "A figure with an interval is a mean over seeds, and the interval is at 95%."
_PAPERS_TEMPERATURES = "T=0.5", "T=1.0"


class _NoiseRow(NamedTuple):
    """A row of Table 1."""

    noise: float
    is_fitted: bool
    """Whether the decoder was trained at many radii, so that its samples have a fitted one in place of `noise`."""
    cells: list[Cell]


def side_by_side(runs: Sequence[Results], ranked: bool) -> Table:
    """Several runs; or else one sweep's trials, or one run's replicates."""
    if len(runs) == 1 and runs[0].leaderboard:
        return _trials(runs[0])
    if len(runs) == 1 and len(runs[0].seeds) > 1:
        return _replicates(runs[0])
    notes = _notes(runs, ranked)
    ranked_by = next((name for name in (*_AT_MATCHED_FPPL, "rppl") if all(run.figure(name) for run in runs)), None)
    if ranked and ranked_by and len(runs) > 1:
        runs = sorted(runs, key=lambda run: (run.figure(ranked_by) or Figure(0)).value)
        notes.append(f"The runs are in the order of their {_SCORES[ranked_by][0]}.")
    settings = [run.used_settings for run in runs]
    keys = _differing(settings)
    rows = [
        [run.name, ", ".join(map(str, run.seeds)), *(_setting(own, key) for key in keys), *_scores(run)]
        for run, own in zip(runs, settings, strict=True)
    ]
    return Table(["run", "seeds", *keys, *(title for title, _ in _SCORES.values())], rows, notes)


def noise_table(runs: Sequence[Results], ranked: bool) -> Table:
    """The paper's Table 1: what each noise radius does to reconstruction and to a sample."""
    rows = list[_NoiseRow]()
    if len(runs) == 1 and (board := runs[0].leaderboard):
        notes = [_scored_on(board), "The samples are of one generated vector, decoded greedily."]
        for decoder in (each for each in board["decoders"] if each["settings"].keys() == {"decoder.noise"}):
            trials = (row for row in board["rows"] if row["state"] != "control")
            best: Flat = next((row for row in trials if decoder["settings"].items() <= row["settings"].items()), {})
            figures = (_figure(value) for value in (decoder["bleu"], best.get("fppl"), best.get("rppl")))
            cells: list[Cell] = [*figures, next(iter(decoder["decodings"] or []), None)]
            rows.append(_NoiseRow(decoder["settings"]["decoder.noise"], decoder.get("noise_is_fitted", False), cells))
    else:
        notes = [*_notes(runs, ranked), "The perplexities are at T=1, and each sample is its run's first greedy one."]
        for run in runs:
            greedy = (each["text"] for each in run.metrics["samples"] if row_name(each) == "outlines/greedy")
            figures = (run.figure(name) for name in ("reconstruction_bleu", "fppl", "rppl"))
            is_fitted = run.settings["decoder.keep_bleu"] is not None
            rows.append(_NoiseRow(run.settings["decoder.noise"], is_fitted, [*figures, next(greedy, None)]))
    if len({row.noise for row in rows}) < 2:
        raise NloError("Table 1 needs a sweep of decoder.noise, such as `--space noise`, or runs that differ in it.")
    header = ["noise", "BLEU-4", "FPPL", "RPPL", "sample"]
    if any(row.is_fitted for row in rows):
        header.insert(1, "trained at")
        notes.append("The paper's decoders each have one radius. Set decoder.keep_bleu=null for that.")
        for row in rows:
            row.cells.insert(0, "all radii up to twice that" if row.is_fitted else "that radius")
    rows.sort(key=lambda row: row.noise)
    return Table(header, [[Figure(row.noise, None, ".2f"), *row.cells] for row in rows], notes)


def systems_table(runs: Sequence[Results], ranked: bool) -> Table:
    """The paper's Table 6: each system's FPPL and RPPL by decoding. Each run may be of another corpus."""
    decodings = dict.fromkeys(row["decoding"] for run in runs for row in run.metrics["rows"])
    beams = [name for name in decodings if name.startswith("beam") and " " not in name]
    columns = [(name, key) for name in (*_PAPERS_TEMPERATURES, *beams) for key in ("fppl", "rppl")]
    rows, notes = list[list[Cell]](), list[str]()
    for run in runs:
        outside = {row["system"] for row in run.metrics["rows"] if row.get("outside_data")}
        for system in (row["system"] for row in run.metrics["comparison"]["rows"]):
            names = (f"{row_name({'system': system, 'decoding': decoding})}/{key}" for decoding, key in columns)
            rows.append(
                [run.name, f"{system} (outside data)" if system in outside else system, *map(run.figure, names)]
            )
        real = next(row for row in run.metrics["rows"] if row["system"] == "real")
        notes.append(
            f"{run.name} has {run.protocol_in_words}; its real text has an FPPL of {real['fppl']:.1f} and an RPPL of "
            f"{real['rppl']:.1f}."
        )
    if reason := why_not_comparable(runs):
        notes.append(f"Compare rows only within a run. {reason}")
    notes += [_INTERVALS] if any(len(run.seeds) > 1 for run in runs) else []
    return Table(["run", "system", *(f"{key.upper()} at {decoding}" for decoding, key in columns)], rows, notes)


TABLES: dict[str, Callable[[Sequence[Results], bool], Table]] = {
    "runs": side_by_side,
    "1": noise_table,
    "6": systems_table,
}


def _trials(sweep: Results) -> Table:
    assert sweep.leaderboard is not None
    board = sweep.leaderboard
    metric, form = _OF_A_TRIAL["mauve" if board["objective"].get("mauve") else "rppl"]
    keys = _differing([row["settings"] for row in board["rows"] if row["state"] != "control"])
    rows = [
        [
            f"{row['rank']}{'=' * row['tied']}" if row["rank"] else None,
            row["name"],
            row["state"],
            *(_setting(row["settings"], key) for key in keys),
            None if row.get("mean") is None else Figure(row["mean"], row["margin"], form),
            *(_figure(row.get(name), rounding) for name, (_, rounding) in _OF_A_TRIAL.items()),
        ]
        for row in board["rows"]
    ]
    header = [
        "rank",
        "trial",
        "state",
        *keys,
        f"{metric} over new seeds",
        *(title for title, _ in _OF_A_TRIAL.values()),
    ]
    return Table(header, rows, [_scored_on(board), board["verdict"]])


def _replicates(run: Results) -> Table:
    rows = [[str(seed), *_scores(run, seed)] for seed in run.seeds]
    header = ["seed", *(title for title, _ in _SCORES.values())]
    return Table(header, [*rows, ["mean", *_scores(run)]], _notes([run], ranked=True))


def _scores(run: Results, seed: int | None = None) -> list[Cell]:
    return [run.figure(name, form, seed) for name, (_, form) in _SCORES.items()]


def _notes(runs: Sequence[Results], ranked: bool) -> list[str]:
    """What a reader needs to know of the scores. It refuses to rank those that cannot be compared."""
    reason = why_not_comparable(runs)
    if reason and ranked:
        raise NloError(
            f"These scores cannot be ranked, since RPPL depends on how it is measured. {reason} Score the runs alike "
            "with `nlo evaluate`, or add --unranked to list them as they are."
        )
    notes = [f"These scores are not comparable. {reason}" if reason else f"There are {runs[0].protocol_in_words}."]
    if any(len(run.seeds) > 1 for run in runs):
        notes.append(_INTERVALS)
    if len(runs) > 1 and any(len(run.seeds) == 1 for run in runs):
        notes.append("A run with one seed has no interval, so a small gap to it may be chance.")
    return notes


def _scored_on(board: Flat) -> str:
    objective = board["objective"]
    where = f"{objective['fppl']:g} times real text's FPPL" if objective["fppl"] else f"T={objective['temperature']:g}"
    return f"The scores are of {objective['samples']:,} samples at {where}, on the validation split."


def _differing(settings: Sequence[Flat]) -> list[str]:
    """The keys that have several values among those who have them."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({repr(each[key]) for each in settings if key in each}) > 1]


def _setting(settings: Flat, key: str) -> Cell:
    return str(settings[key]) if key in settings else None


def _figure(value: float | None, form: str = ".1f") -> Figure | None:
    return None if value is None else Figure(value, None, form)
