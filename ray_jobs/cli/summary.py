"""What a finished run or sweep prints on standard output."""

import json
import shlex

from nlo_core.evaluation.report.figures import Metrics, row_name
from nlo_core.evaluation.report.page import figure, percent
from nlo_core.evaluation.report.points import POINTS
from nlo_core.evaluation.report.run import system_name
from nlo_core.pipeline.driver import Job
from ray_jobs.cli.tables import print_table
from ray_jobs.tracking.job import Logged
from ray_jobs.trials.state import describe
from tune_spaces import ranking
from tune_spaces.journal import Journal
from tune_spaces.verdict import verdict as sweep_verdict


def print_json(metrics: Metrics, job: Job, logged: Logged | None, **more: object) -> None:
    places = {"run": str(job.folder.root), "model": str(job.folder.model), "report": str(job.report / "report.html")}
    print(json.dumps(places | {"mlflow": logged and logged._asdict(), "metrics": metrics, **more}, indent=2))


def print_results(metrics: Metrics, job: Job, logged: Logged | None) -> None:
    folder = job.folder
    outlines, verdict = [sample for sample in metrics["samples"] if sample["system"] == "outlines"], metrics["verdict"]
    decoding, run = verdict["decoding"], shlex.quote(str(folder.root))
    print(f"\nVerdict: {verdict['summary']}")
    print_table([list(finding.values()) for finding in verdict["findings"]], text_columns=3)
    print(f"Try next: {verdict['command']}\n  {verdict['why']}")
    synthetic = metrics["corpus"]["synthetic"]
    print(f"\nSamples at {decoding}, unpicked{' (the demo corpus is synthetic)' if synthetic else ''}:")
    for sample in outlines:
        if sample["decoding"] == decoding:
            print(f"  {sample['text']}")

    print(f"\nScores of {metrics['protocol']['samples']:,} samples a row. The goal is the real row.")
    print("FPPL, forward perplexity, measures fluency: above real text's is garbled, and far below it bland.")
    print("RPPL, reverse perplexity, measures how well the samples cover real text: lower is better.")
    if featuriser := metrics["protocol"].get("mauve_featuriser"):
        print(f"MAUVE, under {featuriser}, measures both at once: 1 is like real text.")
    table = [["system", "decoding", "FPPL", "RPPL", "copies", *["grammatical"] * synthetic]]
    table[0] += ["MAUVE"] if featuriser else []
    for row in metrics["rows"]:
        shares = [f"{row[key]:.1%}" for key in ["copy_rate", *["grammatical"] * synthetic]]
        shares += [f"{row['mauve']:.3f}"] if featuriser else []
        name = system_name(metrics, row["system"])
        table.append([name, row["decoding"], f"{row['fppl']:.1f}", f"{row['rppl']:.1f}", *shares])
    print_table(table, text_columns=2)
    print(
        "real_vectors decodes training sentences' vectors, and gaussian those of a fitted Gaussian; both are controls."
    )
    if any(row["outside_data"] for row in metrics["rows"]):
        print("(outside data) marks weights that were pretrained on other text, which may hold the held-out sentences.")
    _print_studies(metrics)
    print(f"\nReconstruction of {metrics['protocol']['reconstructions']:,} held-out sentences from their vectors:")
    table = [["method", "BLEU-4", "cosine"]]
    for row in metrics["decoding"]:
        table.append([row["method"], figure(row["bleu"]), "n/a" if row["cosine"] is None else f"{row['cosine']:.3f}"])
    print_table(table, text_columns=1)
    if "replicates" in metrics:
        _print_replicates(metrics)
    print(f"\nModel:  {folder.model}")
    print(f"Report: {job.report / 'report.html'}")
    print(f"Try it: nlo explore {run}")
    if logged:
        print(f"MLflow: run {logged.run_id} in {logged.uri} (see it with `nlo ui {run}`)")
    if logged and logged.link:
        print(f"Table:  {logged.link}")
    if logged and logged.model:
        print(f"Logged: {logged.registered or logged.model}")


def _print_replicates(metrics: Metrics) -> None:
    seeds, figures = metrics["replicates"]["seeds"], metrics["replicates"]["figures"]
    print(f"\nAll that is of seed {seeds[0]}. These are the means over {len(seeds)} seeds, with their 95% intervals.")
    table = [["system", "decoding", "FPPL", "RPPL"]]
    for row in metrics["rows"]:
        means = (figures[f"{row_name(row)}/{key}"] for key in ("fppl", "rppl"))
        cells = (f"{each['mean']:.1f} ± {each['margin']:.1f}" for each in means)
        table.append([system_name(metrics, row["system"]), row["decoding"], *cells])
    print_table(table, text_columns=2)


def _with_sound(row: Metrics, point: str) -> str:
    """A system's RPPL at a point, and in brackets that of its sound rows, if it is another."""
    best, sound = row[point], row["sound"][point]
    return figure(best) if best == sound else f"{figure(best)} ({figure(sound)})"


def _print_studies(metrics: Metrics) -> None:
    """Print the studies that the user asked for. The report has them all."""
    if len((comparison := metrics["comparison"])["rows"]) > 1:
        print("\nRPPL at matched FPPL. Lower is better, and n/a is off the system's curve.")
        perplexities = {row["system"]: row["perplexity"] for row in metrics.get("perplexity", {}).get("rows", [])}
        table = [["system", "at real text's", "at half", "at a tenth", "perplexity a word", "training seconds"]]
        for row in comparison["rows"]:
            cells = [*(_with_sound(row, point) for point in POINTS), figure(perplexities.get(row["system"]))]
            table.append([system_name(metrics, row["system"]), *cells, f"{row['seconds']:.0f}"])
        print_table(table, text_columns=1)
        print("Brackets leave out the rows that are shorter than real text, or that repeat or copy more than it does.")
        for point, found in comparison["against"].items():
            ours, rival = (system_name(metrics, name) for name in ("outlines", found["system"]))
            lead = f"{found['ratio']:.2f} times the RPPL of {rival}"
            print(f"At {POINTS[point].title}, {ours} has {lead}, the best language model.")
            if found["unmeasured"]:
                print(f"  That leaves out those whose curves do not reach it: {', '.join(found['unmeasured'])}.")
        if len(by_row := comparison.get("against_rows", [])) > 1:
            for how, found in {"best": by_row[0], "worst": by_row[-1]}.items():
                rival = f"{system_name(metrics, found['system'])} with {found['decoding']}"
                print(f"Outlines fare {how} against {rival}: {found['ratio']:.2f} times its RPPL, at its own FPPL.")
    if "vectors" in metrics:
        accuracies = ", ".join(f"{row['system']} {row['accuracy']:.1%}" for row in metrics["vectors"]["rows"])
        print(f"\nA new classifier tells a prior's vectors from held-out ones this often (50% is ideal): {accuracies}.")
    titles = {
        "labels": "How often a TF-IDF classifier finds the label that was asked for, beside its accuracy on real text.",
        "pairs": "Sentences written for held-out given ones, with their accuracy under evaluation.judge.",
    }
    for study in titles.keys() & metrics.keys():
        print(f"\n{titles[study]}")
        table = [["system", "decoding", "accuracy", "FPPL"]]
        for row in metrics[study]["rows"]:
            table.append([row["system"], row["decoding"], percent(row.get("accuracy")), figure(row["fppl"])])
        print_table(table, text_columns=2)
    if shifts := metrics.get("shifts"):
        print(f"\n{shifts['sentences']:,} held-out sentences, each paraphrased toward another label.")
        table = [["shift", "label flips", "words kept", "BLEU", "FPPL"]]
        for row in shifts["rows"]:
            shares, figures = map(percent, (row["flips"], row["words_kept"])), map(figure, (row["bleu"], row["fppl"]))
            table.append([str(row["shift"]), *shares, *figures])
        print_table(table, text_columns=0)
    if codes := metrics.get("codes"):
        print(f"\nThe text shows its code in {codes['accuracy']:.1%} of samples ({codes['chance']:.0%} by chance).")


def print_leaderboard(journal: Journal) -> None:
    print(f"\nVerdict: {sweep_verdict(journal)}")
    objective, entries = journal.scored_by, ranking.leaderboard(journal)
    print(
        f"\nLeaderboard: validation {objective.metric} of {objective.samples:,} samples {objective.described}. "
        f"BLEU must be {journal.min_bleu:.1f} or more."
    )
    if has_means := any(entry.mean is not None for entry in entries):
        print(f"The mean is over the new seeds, and gaps in it under {ranking.spread(journal):.2g} are ties (=).")
    for notice in journal.outside_data_notices:
        print(notice)
    keys = list(entries[0].settings)
    columns = {"mean": ".3f" if objective.mauve else ".2f"} if has_means else {}
    columns |= {"steps": "d", "RPPL": ".2f", "FPPL": ".1f", "Frechet": ".3f", "classifier": ".1%", "BLEU": ".1f"}
    columns |= {"MAUVE": ".3f"} if objective.mauve else {}
    columns |= {} if objective.max_copies is None else {"copies": ".1%"}
    table = [["rank", "trial", "state", *columns, *map(_short, keys)]]
    for entry in entries:
        figures = ((getattr(entry, name.lower()), form) for name, form in columns.items())
        cells = ["" if value is None else format(value, form) for value, form in figures]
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
