"""The tables of what the product does for its users."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

import torch
import yaml

from benchmarks.speed.__main__ import benchmarks
from benchmarks.speed.timing import HEADER, MISSED
from benchmarks.tables import runs
from benchmarks.tables.markdown import percent, table
from benchmarks.tables.workspace import Run, Workspace

DOCS = Path(__file__).parents[2] / "docs"
_MINUTES = "minutes to write them"


def synthetic(work: Workspace) -> str:
    seconds = _synthesize(work, "written", runs.few(work))
    first, every = _judged(work, "written", "--first=50"), _judged(work, "written")
    return _by_column({"the first 50 rows a label": first, "all 200": every | {_MINUTES: round(seconds / 60)}})


def decoded(work: Workspace) -> str:
    alone = _synthesize(work, "decoded", runs.few(work), "--writer=decoder")
    mixed = _synthesize(work, "mixed", runs.few_with_unlabelled(work))
    return _by_column(
        {
            "`--writer decoder`": _judged(work, "decoded") | {_MINUTES: round(alone / 60)},
            "`--keep-unlabelled`": _judged(work, "mixed", "--self-training") | {_MINUTES: round(mixed / 60)},
        }
    )


def _synthesize(work: Workspace, name: str, run: Run, *options: str) -> float:
    """Writes 200 new rows for each label, and returns the seconds that it took."""
    common = f"--out={work.folder / name}.csv", "--no-evidence", "--seed=0", "--overwrite"
    return work.nlo(f"{name}-rows", "synthesize", run.folder, "--top-up=210", *options, *common).seconds


def _judged(work: Workspace, name: str, *options: str) -> dict[str, Any]:
    files = runs.few_shot_files(work), work.folder / f"{name}.csv", work.corpus("banking77/test.csv")
    record = f"{name}-judged{''.join(options)}"
    cells: dict[str, Any] = work.python(record, "benchmarks.few_shot", "judge", *files, *options).json()
    return cells


def _by_column(columns: dict[str, dict[str, Any]]) -> str:
    """The last column has every row."""
    rows = ([key, *(column.get(key) for column in columns.values())] for key in [*columns.values()][-1])
    return table(["the classifier learns from", *columns], rows)


def personal(work: Workspace) -> str:
    values, columns, gains = work.corpus("open_text/personal.jsonl"), [], []
    for policy in ("keep", "replace"):
        run = runs.with_personal_values(work, policy)
        rows = run.folder.with_suffix(".csv")
        options = "-n20000", f"--out={rows}", "--seed=0", "--overwrite", "--no-evidence"
        work.nlo(f"personal-{policy}-rows", "synthesize", run.folder, *options)
        columns.append(
            work.python(f"personal-{policy}-count", "benchmarks.personal", "count", values, run.folder, rows).json()
        )
        gains.append(work.python(f"personal-{policy}-gain", "benchmarks.personal", "gain", run.folder, rows).json())
    kept, replaced = columns
    rows_of_table = ([kind, *kept[kind], *replaced[kind][1:]] for kind in kept)
    header = [
        "values",
        "in the corpus",
        "`--keep-personal`: in rows",
        "in the model",
        "default: in rows",
        "in the model",
    ]
    added = "The rows add {:+.1f} and {:+.1f} points to a TF-IDF classifier.".format(*gains)
    return f"{table(header, rows_of_table)}\n\n{added}"


def filter_cost(work: Workspace) -> str:
    measured = {
        "Europarl": (["europarl"], runs.unscored(work, "europarl")),
        "Books": (["books"], runs.books(work)),
        "News": (["news"], runs.unscored(work, "news")),
        "BANKING77": (["banking77/train.csv", "banking77/test.csv"], runs.bank(work)),
    }
    rows = []
    for name, (files, run) in measured.items():
        listed = (work.nlo(f"changes-{Path(file).stem}", "inspect", work.corpus(file), "--changes") for file in files)
        changed = sum(line.startswith("+ ") for changes in listed for line in changes.output.splitlines())
        found = work.python(f"filter-{run.folder.name}", "benchmarks.personal", "cost", run.folder).json()
        filtered, unfiltered = found["rppl"]
        shares = f"{changed:,} of {found['sentences']:,}", percent(found["held_out"]), percent(found["samples"])
        rows.append([name, *shares, unfiltered, filtered, f"{filtered / unfiltered - 1:+z.1%}"])
    refused = "held-out text refused", "samples refused"
    return table(["corpus", "sentences changed", *refused, "RPPL unfiltered", "filtered", "cost"], rows)


def priors(work: Workspace) -> str:
    measured = {
        "bank": runs.bank_with_every_prior(work),
        "bank-unlabelled": runs.bank_without_labels(work),
        "senticap": runs.senticap_over_a_hub_encoder(work),
    }
    found = [work.python(f"priors-{name}", "benchmarks.priors", run.folder).json() for name, run in measured.items()]
    names = {"prototype": "a full-covariance Gaussian a group", "control": "a training vector and noise"}

    def cell(own: dict[str, float]) -> str:
        forms = {"rppl": ".1f", "copies": ".1%", "label": ".0%"}
        return " / ".join(format(own[key], form) for key, form in forms.items() if key in own)

    rows = (
        [names.get(name, name if " " in name else f"`{name}`"), *(cell(each.get(name, {})) for each in found)]
        for name in found[0]
    )
    return table(["RPPL / copies / right label", "BANKING77", "without its labels", "SentiCap"], rows)


def sweep(work: Workspace) -> str:
    journal = json.loads((runs.ppca_sweep(work).folder / "sweep/journal.json").read_text())
    trials = [trial | trial["rungs"][-1] for trial in journal["trials"]]
    best, keys = trials[journal["conclusion"]["best"]], list(trials[0]["settings"])
    named = {"the start, which wins": best} if best is trials[0] else {"the start": trials[0], "the winner": best}
    rows = (
        [name, *(str(own["settings"][key]) for key in keys), own["rppl"], percent(own["copies"])]
        for name, own in named.items()
    )
    # A grid would have every listed value, and five values of each range.
    listed = yaml.safe_load((DOCS.parent / "tune_spaces/ppca.yaml").read_text())["settings"].values()
    grid = math.prod(len(each if isinstance(each, list) else each.get("values", range(5))) for each in listed)
    shown = table(["", *(f"`{key}`" for key in keys), "validation RPPL", "copies"], rows)
    return f"{shown}\n\nThe search has {len(trials)} trials, where a grid with five values of each range has {grid:,}."


def paraphrase(work: Workspace) -> str:
    arguments = runs.bank(work).folder, work.corpus("banking77/test.csv"), "sentence-transformers/all-mpnet-base-v2"
    return work.python("paraphrase", "benchmarks.paraphrase", *arguments).output.strip()


def shifts(work: Workspace) -> str:
    rows = (
        [f"{row['shift']:g}", percent(row["flips"]), percent(row["words_kept"])]
        for row in runs.senticap(work).metrics["shifts"]["rows"]
        if row["shift"] < 2
    )
    return table(["`--shift`", "label flips", "words kept"], rows, 0)


def novel(work: Workspace) -> str:
    run = runs.novel(work)
    recovered = ([row["method"], row["bleu"], f"{row['cosine']:.3f}"] for row in run.metrics["decoding"])
    named = {"real text": ("real", "none"), "outlines": ("outlines", "T=0.7"), "no vector": ("gpt", "T=0.7")}
    scored = ([name, run.row(*key)["fppl"], run.row(*key)["rppl"]] for name, key in named.items())
    faults = work.python("novel-faults", "benchmarks.sample_faults", run.folder).output.strip()
    tables = table(["held-out sentences", "BLEU-4", "cosine"], recovered), table(["at T=0.7", "FPPL", "RPPL"], scored)
    return "\n\n".join([*tables, faults, f"The run takes {run.seconds / 60:.0f} minutes, with its baseline."])


def demo(work: Workspace) -> str:
    run = runs.demo(work)
    rows = ([how, *(percent(run.row("outlines", how)[key]) for key in ("grammatical", "copy_rate"))] for how in _DEMO)
    return table(["decoding", "grammatical", "copies"], rows)


_DEMO = ("T=0.7", "T=1.0")


def compared(work: Workspace) -> str:
    run = runs.snli(work)
    shutil.copyfile(run.folder / "report/fppl_rppl.png", DOCS / "snli.png")
    names = {"outlines": "outlines, `wgan`", "gmm": "outlines, `gmm`", "flow": "outlines, `flow`"}
    rows = (
        [
            names.get(row["system"], f"`{row['system']}`"),
            *(row[point] for point in ("rppl_at_real_fppl", "rppl_at_half_fppl")),
            percent(run.row(row["system"], "T=0.85")["copy_rate"]),
        ]
        for row in run.metrics["comparison"]["rows"]
    )
    header = ["system", "RPPL at real text's FPPL", "at half of it", "copies at T=0.85"]
    real, bleu = run.row("real"), run.metrics["reconstruction_bleu"]
    controls = (run.row(name, "T=1.0")["rppl"] for name in ("outlines", "gaussian", "real_vectors"))
    return (
        f"{table(header, rows)}\n\nReal text has an FPPL of {real['fppl']:.1f} and an RPPL of {real['rppl']:.1f}. "
        f"Reconstruction BLEU-4 is {bleu:.1f}. "
        + "At T=1, RPPL is {:.1f} from the GAN's vectors, {:.1f} from a Gaussian's and {:.1f} from real ones.".format(
            *controls
        )
    )


def speed(work: Workspace) -> str:
    places = [f"--folder={work.folder / 'speed'}"]
    rows = []
    for benchmark in benchmarks(torch.device("cpu")):
        arguments = work.corpus(runs.SNLI), *places, f"--only={benchmark.__name__}"
        printed = work.python(f"speed-{benchmark.__name__}", "benchmarks.speed", *arguments, benchmark=True).output
        rows += _rows(printed)
    return "\n".join([HEADER, *rows])


def scale(work: Workspace) -> str:
    jobs = work.python("scale", "benchmarks.scale", benchmark=True).output
    preparing = work.python("preparing", "benchmarks.scale", "--preparing", benchmark=True).output
    return "\n".join([jobs.replace(MISSED, "").strip(), *_rows(preparing)])


def _rows(printed: str) -> list[str]:
    return printed.partition(HEADER)[2].replace(MISSED, "").strip().splitlines()
