"""The paper's Tables 1, 4, 5 and 6 on Europarl and on books, which stand in for its WMT and BookCorpus."""

from collections.abc import Iterator
from typing import Any

from benchmarks.tables import runs
from benchmarks.tables.markdown import percent, table
from benchmarks.tables.paper import codes_table, interpolation_table
from benchmarks.tables.workspace import Run, Workspace
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

_LEFT_OUT = "greedy", "beam=3", "T=0.35", "T=0.7"
"""Decodings that the report has, and that would only lengthen the manual's table."""


def europarl(work: Workspace) -> str:
    ends = "We must protect the environment.", "I would like to thank the rapporteur for her report."
    return _tables(work, "europarl", runs.in_minutes(work, "europarl", 45, samples=10_000), ends)


def books(work: Workspace) -> str:
    ends = "She looked at him and smiled.", "It was a long way to the house."
    return _tables(work, "books", runs.books(work), ends)


def _tables(work: Workspace, corpus: str, run: Run, ends: tuple[str, str]) -> str:
    samples = [each["text"] for each in run.metrics["samples"] if _is_default(run, each)][:3]
    parts = [
        _decodings(work, run),
        _summary(run),
        "The report's first samples by the default decoding:",
        "\n".join(f"    {text}" for text in samples),
        interpolation_table(work, run, ends),
        codes_table(runs.with_codes(work, corpus, run)),
    ]
    return "\n\n".join(parts)


def _is_default(run: Run, row: dict[str, Any]) -> bool:
    return (row["system"], row["decoding"]) == ("outlines", run.metrics["default_beam"])


def _decodings(work: Workspace, run: Run) -> str:
    """Tables 1 and 6. A row with a noise radius also has the BLEU of reconstructions at that radius."""
    shown = {
        f"{row['system']}/{row['decoding']}": row
        for row in run.metrics["rows"]
        if row["system"] in ("real", "outlines", "transformer") and row["decoding"] not in _LEFT_OUT
    }
    mauve = work.python(f"{run.folder.name}-mauve", "benchmarks.row_mauve", run.folder, *shown, benchmark=True).json()
    noise = RunFolder(Location.parse(run.folder)).plan({}).stages["noise"].summary()
    bleu = {f"noise={level:g}": score for level, score in zip(noise["levels"], noise["scores"], strict=True)}
    against = run.metrics["comparison"]["against_rows"]
    ratios = {f"{each['system']}/{each['decoding']}": f"{each['ratio']:.2f}" for each in against}

    def rows() -> Iterator[list[object]]:
        for name, row in shown.items():
            decoding = row["decoding"].replace("none", "") + ", the default" * _is_default(run, row)
            figures = bleu.get(row["decoding"].split()[-1]), row["fppl"], row["rppl"], row["length_mean"]
            shares = row.get("copies_redrawn"), row["distinct_sentences"]
            percents = (None if share is None else percent(share) for share in shares)
            yield [row["system"], decoding, *figures, *percents, f"{mauve[name]:.2f}", ratios.get(name)]

    header = ["system", "decoding", "BLEU-4", "FPPL", "RPPL", "words", "redrawn", "distinct", "MAUVE", "ratio"]
    return table(header, rows(), 2)


def _summary(run: Run) -> str:
    systems = {row["system"]: row for row in run.metrics["comparison"]["rows"]}
    ours, theirs = systems["outlines"], systems["transformer"]
    greedy, nearest = (row["bleu"] for row in run.metrics["decoding"][:2])
    return (
        f"Outlines trained for {ours['seconds'] / 60:.0f} core-minutes, and the baseline for "
        f"{theirs['seconds'] / 60:.0f}. Reference sentences come back through their vectors with a BLEU-4 of "
        f"{greedy:.1f}, against {nearest:.1f} for the nearest training sentence."
    )
