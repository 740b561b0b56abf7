"""Times nlo against plain PyTorch and against this machine's limit. Exits with 1 if a target is missed.

Run it on an idle machine. `docs/performance.md` says what each row measures.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmarks.speed import pretrained, search, training, writing
from benchmarks.speed.timing import HEADER, Row, report
from benchmarks.speed.workload import Workload
from nlo_core.errors import NloError
from nlo_core.kernels.devices import pick_device
from nlo_core.kernels.memory import keep_freed_memory

Benchmark = Callable[[Workload], Iterator[Row]]


def benchmarks(device: torch.device) -> list[Benchmark]:
    """Those for a GPU need no Ray, MLflow or KenLM."""
    networks: list[Benchmark] = [training.decoder, training.gan, writing.sampling, writing.beam]
    hub: list[Benchmark] = [pretrained.pretrained, search.search]
    if device.type == "cuda":
        from benchmarks.speed.full_width import full_width, loader

        return [*networks, loader, full_width, *hub]
    from benchmarks.speed import commands, on_ray

    return [*networks, *hub, writing.scoring, commands.start_up, on_ray.workers, on_ray.encoding]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("corpus", nargs="*", default=["demo"], help="as for `nlo train`; default: demo")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--only", metavar="NAMES", help="some of the benchmarks, such as decoder,gan")
    parser.add_argument("--folder", type=Path, default=Path("runs/speed"), help="keeps the model that is timed")
    options = parser.parse_args()
    keep_freed_memory()  # as the training loop does; it serves the baselines too
    workload = Workload(options.corpus, options.folder, pick_device(options.device))
    known = {benchmark.__name__: benchmark for benchmark in benchmarks(workload.device)}
    chosen = options.only.split(",") if options.only else list(known)
    if unknown := set(chosen) - set(known):
        parser.error(f"there is no benchmark {min(unknown)!r}; choose from {', '.join(known)}")

    hardware = f"{torch.get_num_threads()} threads"
    if workload.device.type == "cuda":
        hardware = f"{torch.cuda.get_device_name(workload.device)}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{hardware}, torch {torch.__version__}\n\n{HEADER}", flush=True)
    report(row for name in chosen for row in known[name](workload))


if __name__ == "__main__":
    try:
        main()
    except NloError as error:
        sys.exit(f"Error: {error}")
