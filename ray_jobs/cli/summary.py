"""What a finished run or sweep prints on standard output."""

from collections.abc import Sequence

from nlo_core.sweeps import ranking
from nlo_core.sweeps.journal import Journal
from ray_jobs.pipeline import Results
from ray_jobs.sweep.study import describe

_PREFERRED = ("T=0.7", "T=1.0", "greedy")


def print_results(results: Results) -> None:
    metrics, folder = results.metrics, results.folder
    outlines = [sample for sample in metrics["samples"] if sample["system"] == "outlines"]
    decoding = next(name for name in _PREFERRED if any(sample["decoding"] == name for sample in outlines))
    synthetic = metrics["corpus"]["synthetic"]
    print(f"\nSamples at {decoding}, unpicked{' (the demo corpus is synthetic)' if synthetic else ''}:")
    for sample in outlines:
        if sample["decoding"] == decoding:
            print(f"  {sample['text']}")

    print(f"\nScores of {metrics['protocol']['samples']:,} samples a row. The goal is the real row.")
    table = [["system", "decoding", "FPPL", "RPPL", "copies", *["grammatical"] * synthetic]]
    for row in metrics["rows"]:
        shares = [f"{row[key]:.1%}" for key in ["copy_rate", *["grammatical"] * synthetic]]
        table.append([row["system"], row["decoding"], f"{row['fppl']:.1f}", f"{row['rppl']:.1f}", *shares])
    print_table(table, text_columns=2)
    print(f"\nReconstruction BLEU-4 on held-out sentences: {metrics['reconstruction_bleu']:.1f}\n")
    print(f"Model:  {folder.model}")
    print(f"Report: {folder.report / 'report.html'}")
    if tracking := results.tracking:
        print(f"MLflow: run {tracking.run_id} in {tracking.uri} (see it with `nlo ui {folder.root}`)")


def print_leaderboard(journal: Journal) -> None:
    objective, entries = journal.objective, ranking.leaderboard(journal)
    print(
        f"\nLeaderboard: validation RPPL of {objective.samples:,} samples at T={objective.temperature:g}. Gaps under "
        f"{ranking.spread(journal):.2f} are ties (=), and BLEU must be {journal.min_bleu:.1f} or more."
    )
    keys = list(entries[0].settings)
    table = [["rank", "trial", "state", "steps", "RPPL", "FPPL", "Frechet", "BLEU", *map(_short, keys)]]
    for entry in entries:
        figures = zip((entry.steps, entry.rppl, entry.fppl, entry.frechet, entry.bleu), (0, 2, 1, 3, 1), strict=True)
        cells = ["" if value is None else f"{value:.{digits}f}" for value, digits in figures]
        settings = [str(entry.settings.get(key, "")) for key in keys]
        table.append([f"{entry.rank or ''}{'=' * entry.tied}", entry.name, entry.state, *cells, *settings])
    print_table(table, text_columns=3)
    if journal.conclusion and len(journal.variants) > 1:
        print("\nOne generated vector, decoded greedily by each decoder:")
        table = [["decoder", "BLEU", "sentence"]]
        for variant, decodings in zip(journal.variants, journal.conclusion.decodings, strict=True):
            if decodings:
                table.append([describe(variant.settings), f"{variant.bleu:.1f}", decodings[0]])
        print_table(table, text_columns=3)
    print(f"\nTrial {entries[0].name} is the run's model. Below, it is scored on the reference.")


def _short(key: str) -> str:
    return key.removeprefix("gan.").replace("learning_rate", "lr")


def print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, strict=True)
        aligned = (
            cell.ljust(width) if at < text_columns else cell.rjust(width) for at, (cell, width) in enumerate(cells)
        )
        print("  " + "  ".join(aligned).rstrip())
