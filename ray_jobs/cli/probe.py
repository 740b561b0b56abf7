"""`nlo probe`."""

import json
from typing import Annotated, Any

from typer import Option

from nlo_core.errors import NloError
from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table


def probe(
    run: options.Run,
    glue: Annotated[str | None, Option(metavar="DIR", help="A folder of GLUE's task folders, or one of those.")] = None,
    analogies: Annotated[
        str | None, Option(metavar="FILE", help="Questions of four words, as Google's or MSR's.")
    ] = None,
    tasks: Annotated[str, Option(metavar="A,B", help="Only these GLUE tasks. Default: all that DIR has.")] = "",
    max_rows: Annotated[int, Option(metavar="N", help="Train on a seeded sample of at most N rows a task.")] = 50_000,
    fine_tune: Annotated[bool, Option("--fine-tune", help="Train a copy of a hub encoder, not only a head.")] = False,
    epochs: Annotated[int, Option(metavar="N", help="Of fine-tuning.")] = 3,
    learning_rate: Annotated[float, Option(metavar="X", help="Of fine-tuning.")] = 5e-5,
    every_encoder: Annotated[bool, Option("--every-encoder", help="Compare all the encoders of a sweep.")] = False,
    as_json: options.Json = False,
    device: options.Device = "auto",
    tracking_uri: options.TrackingUri = None,
) -> None:
    """Test a model's encoder on GLUE or on word analogies, and log the scores to MLflow."""
    if glue is None and (analogies is None or fine_tune or tasks):
        raise NloError("Give --glue DIR." if fine_tune or tasks else "Give --glue DIR, --analogies FILE or both.")
    if max_rows < 2:
        raise NloError(f"--max-rows must be 2 or more; got {max_rows}.")
    if fine_tune and every_encoder:
        raise NloError("--fine-tune is for one encoder. Leave --every-encoder out.")
    from nlo_core.evaluation.probes.analogies import read_analogies
    from nlo_core.evaluation.probes.fine_tuning import FineTuning
    from nlo_core.evaluation.probes.glue_files import read_glue
    from nlo_core.evaluation.probes.job import Probe
    from nlo_core.events import Notice
    from nlo_core.kernels.devices import pick_device
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.storage.location import Location
    from nlo_core.terminal import Terminal
    from ray_jobs.probed_encoders import own_encoder, swept_encoders
    from ray_jobs.tracking.probes import ProbeTracker
    from ray_jobs.tracking.store import store_uri

    folder, tuning = Location.parse(run), FineTuning(epochs, learning_rate) if fine_tune else None
    encoders = swept_encoders(folder) if every_encoder else [own_encoder(folder)]
    tracking = RunFolder(folder).tracking()
    uri = store_uri(tracking_uri, tracking.uri if tracking else None)
    wanted = [name for name in tasks.split(",") if name.strip()]
    datasets = [] if glue is None else read_glue(Location.parse(glue), wanted, max_rows)
    sections = None if analogies is None else read_analogies(Location.parse(analogies))
    asked = {"glue": glue, "analogies": analogies, "max_rows": max_rows} | (vars(tuning) if tuning else {})
    results = []
    with Terminal() as terminal:
        for dataset in filter(lambda dataset: dataset.skipped, datasets):
            terminal(Notice(f"{dataset.task.name}: left out {dataset.skipped:,} broken lines.", warning=True))
        for findings in map(Probe(datasets, sections, tuning, pick_device(device), terminal), encoders):
            results.append(findings | {"mlflow_run": ProbeTracker(uri, str(folder), findings, terminal).log(asked)})
    if as_json:
        print(json.dumps(results if every_encoder else results[0], indent=2))
    elif every_encoder:
        _print_comparison(results)
    else:
        _print_findings(results[0])


def _print_findings(findings: dict[str, Any]) -> None:
    if glue := findings.get("glue"):
        how = "a linear head on the frozen encoder" if glue["method"] == "frozen" else "fine-tuned"
        print(f"GLUE's development sets, times 100: {findings['encoder']}, {how}.")
        table = [["task", "metric", "train", "dev", "score"]]
        for row in glue["rows"]:
            sizes = f"{row['train']:,}", f"{row['dev']:,}"
            table += [[row["task"], metric, *sizes, _number(value, 100)] for metric, value in row["scores"].items()]
        print_table(table, text_columns=2)
        for row in filter(lambda row: "mix" in row, glue["rows"]):
            print(f"The mix of layers learned for {row['task']}: --set '{findings['encoder']}.mix={row['mix']}'")
    if analogies := findings.get("analogies"):
        print(f"Analogies among {analogies['vocabulary']:,} words, in %. Accuracy is over the covered questions.")
        table = [["section", "questions", "covered", "coverage", "accuracy"]]
        for row in analogies["rows"]:
            shares = (_number(row[key], 100) for key in ("coverage", "accuracy"))
            table.append([row["section"], f"{row['questions']:,}", f"{row['covered']:,}", *shares])
        print_table(table, text_columns=1)


def _print_comparison(results: list[dict[str, Any]]) -> None:
    print("BLEU, RPPL and FPPL are the sweep's, on the validation split. Probe scores are times 100.")
    rows = []
    for findings in results:
        cells = {"encoder": findings["encoder"], "width": str(findings["width"])}
        cells |= {key.upper(): _number(findings[key]) for key in ("bleu", "rppl", "fppl")}
        if glue := findings.get("glue"):
            cells["sentences/s"] = f"{glue['sentences_a_second']:,.0f}"
            for row in glue["rows"]:
                cells |= {f"{row['task']} {metric}": _number(value, 100) for metric, value in row["scores"].items()}
        if analogies := findings.get("analogies"):
            cells |= {f"analogy {key}": _number(analogies["rows"][-1][key], 100) for key in ("accuracy", "coverage")}
        rows.append(cells)
    columns = list(dict.fromkeys(column for cells in rows for column in cells))
    print_table([columns, *([cells.get(column, "") for column in columns] for cells in rows)], text_columns=1)


def _number(value: float | None, scale: float = 1) -> str:
    return "n/a" if value is None else f"{scale * value:.1f}"
