"""The paper's tables, from our runs."""

import json

from benchmarks.tables import runs
from benchmarks.tables.markdown import percent, table
from benchmarks.tables.workspace import Run, Workspace

_ENDS = "A man is playing a guitar.", "Two dogs run through the snow."
_HYPOTHESIS = "A woman is cooking dinner for her family."


def noise(work: Workspace) -> str:
    board = json.loads((runs.noise_sweep(work).folder / "sweep/leaderboard.json").read_text())
    scores = {row["settings"]["decoder.noise"]: row for row in board["rows"] if row["name"].isdecimal()}
    rows = []
    for decoder in sorted(board["decoders"], key=lambda decoder: decoder["settings"]["decoder.noise"]):
        radius = decoder["settings"]["decoder.noise"]
        rows.append([f"{radius:.2f}", decoder["bleu"], scores[radius]["fppl"], scores[radius]["rppl"]])
    return table(["noise", "BLEU-4", "FPPL", "RPPL"], rows, 0)


def interpolation(work: Workspace) -> str:
    return interpolation_table(work, runs.snli(work), _ENDS)


def interpolation_table(work: Workspace, run: Run, ends: tuple[str, str]) -> str:
    rows = []
    for row in run.metrics["interpolation"]["rows"]:
        method = row["method"]
        options = run.folder, *ends, f"--method={method}", "--steps=5"
        path = work.nlo(f"{run.folder.name}-path-{method}", "interpolate", *options).output
        shown = " → ".join(dict.fromkeys(path.splitlines()))
        rows.append([method, shown, percent(row["arrives"]), row["fppl"]])
    return table(["method", "a path", "arrives", "FPPL on the way"], rows, 2)


def infogan(work: Workspace) -> str:
    return codes_table(runs.infogan(work))


def codes_table(run: Run) -> str:
    codes = run.metrics["codes"]
    shown = table(
        ["code", "one draw of noise, decoded greedily"], enumerate(own[0] for own in codes["examples"][:4]), 2
    )
    found = f"A classifier tells the code from the text of {percent(codes['accuracy'])} of samples"
    return f"{shown}\n\n{found}, against {codes['chance']:.0%} by chance."


def baselines(work: Workspace) -> str:
    run, decodings = runs.snli(work), ("T=0.5", "T=1.0", "beam=5")
    scored = {(row["system"], row["decoding"]): f"{row['fppl']:.1f} / {row['rppl']:.1f}" for row in run.metrics["rows"]}
    rows = ([name, *(scored.get((name, how)) for how in decodings)] for name in ("outlines", "arae", "lstm"))
    return table(["FPPL / RPPL", *decodings], rows)


def overfitting(work: Workspace) -> str:
    rows = (
        [row["system"].replace("_", "-"), f"{row['median']:.3f}", f"{row['nearest_tenth']:.3f}"]
        for row in runs.snli(work).metrics["neighbours"]["rows"]
        if row["system"] in ("held_out", "outlines", "arae", "lstm") and row["decoding"] != "T=0.7"
    )
    return table(["sentences", "median", "nearest tenth"], rows)


def premises(work: Workspace) -> str:
    run = runs.premises(work)
    rows = (
        [row["system"].replace("_", " "), percent(row["accuracy"]), " to ".join(map(percent, row["interval"]))]
        for row in run.metrics["pairs"]["rows"]
    )
    steering = f"--given={_HYPOTHESIS}", "--beam=5", "--seed=0", "-n1"
    written = (
        [label, work.nlo(f"premise-{label}", "sample", run.folder, f"--label={label}", *steering).output.strip()]
        for label in ("entailment", "neutral", "contradiction")
    )
    scores = table(["premises", "accuracy", "95% interval"], rows)
    return f"{scores}\n\n{table(['label', f'a premise for *{_HYPOTHESIS}*'], written, 2)}"


def sentiment(work: Workspace) -> str:
    rows = (
        [row["decoding"].replace("none", "real text"), percent(row["accuracy"]), row["fppl"]]
        for row in runs.senticap(work).metrics["labels"]["rows"]
    )
    return table(["samples", "accuracy", "FPPL"], rows)
