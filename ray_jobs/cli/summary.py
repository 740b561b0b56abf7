"""What a finished run prints on standard output."""

from collections.abc import Sequence

from ray_jobs.pipeline import Results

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


def print_table(rows: Sequence[Sequence[str]], text_columns: int) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, widths, strict=True)
        aligned = (
            cell.ljust(width) if at < text_columns else cell.rjust(width) for at, (cell, width) in enumerate(cells)
        )
        print("  " + "  ".join(aligned).rstrip())
