"""The validation loss of Transformers of several sizes in equal time, to which `--minutes` is fitted.

Each is the `transformer` preset's language model on one thread, with the batch and the learning rate that `--minutes`
gives it. Its steps come from a timing of its first ones, so that the comparison does not rest on the plan's estimates.
"""

import argparse
from pathlib import Path

import torch

from benchmarks.language_models import prepared, train
from benchmarks.tables.markdown import table

_TIMED_STEPS = 80
_COLUMNS = ["minutes", "layers x width", "batch", "the plan's steps", "steps", "seconds", "validation loss"]


def measure(files: list[str], folder: Path, minutes: float, shape: str) -> list[str]:
    layers, width = map(int, shape.split("x"))
    sizes = {"transformer.layers": layers, "transformer.hidden": width, "transformer.heads": width // 64}
    common = {"systems": "transformer", "minutes": minutes, "corpus.limit": None}
    plan = prepared(files, folder, "transformer", common | sizes)
    planned = plan.settings.flat()["transformer.max_steps"]
    steps = round(planned * 60 * minutes / train(plan, "transformer", _TIMED_STEPS)[0])
    seconds, loss = train(plan.with_changes({"transformer.max_steps": steps}), "transformer")
    batch = plan.settings.flat()["transformer.batch_size"]
    return [f"{minutes:g}", shape, str(batch), f"{planned:,}", f"{steps:,}", f"{seconds:,.0f}", f"{loss:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.ladder", description=__doc__)
    parser.add_argument("corpus", nargs="+", help="as for `nlo train`")
    parser.add_argument("--minutes", type=float, nargs="+", default=[2, 4, 8, 16])
    parser.add_argument("--shapes", nargs="+", default=["2x128", "2x192"], help="each as LAYERSxWIDTH")
    parser.add_argument("--folder", type=Path, default=Path("runs/ladder"), help="keeps the split and the tokens")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(table(_COLUMNS, []), flush=True)
    for minutes in options.minutes:
        for shape in options.shapes:
            print(f"| {' | '.join(measure(options.corpus, options.folder, minutes, shape))} |", flush=True)


if __name__ == "__main__":
    main()
