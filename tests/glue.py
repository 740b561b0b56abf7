"""Small files in the layouts of GLUE's release."""

from harness import write_lines

from nlo_core.evaluation.probes.glue_files import TASKS

_IDS = "index promptID pairID genre s1_binary s2_binary s1_parse s2_parse"
LAYOUTS = {
    "CoLA": (None, "gj04|{label}|*|{a}"),
    "SST-2": ("sentence|label", "{a} |{label}"),
    "MRPC": ("\ufeffQuality|#1 ID|#2 ID|#1 String|#2 String", "{label}|7|8|{a}|{b}"),
    "STS-B": ("index|genre|sentence1|sentence2|score", "0|news|{a}|{b}|{label}"),
    "QQP": ("id|qid1|qid2|question1|question2|is_duplicate", "0|1|2|{a}|{b}|{label}"),
    "MNLI": (f"{_IDS} sentence1 sentence2 label1 gold_label".replace(" ", "|"), "x|" * 8 + "{a}|{b}|neutral|{label}"),
    "QNLI": ("index|question|sentence|label", "0|{a}|{b}|{label}"),
    "RTE": ("index|sentence1|sentence2|label", "0|{a}|{b}|{label}"),
    "WNLI": ("index|sentence1|sentence2|label", "0|{a}|{b}|{label}"),
}


def write_glue(folder):
    """All nine tasks and the diagnostic set. The first sentence has a lone quotation mark, and says its class."""

    def write(path, header, row, labels, count):
        fields = (
            {"a": f'" kind {n % len(labels)} row {n}', "b": f"other 0 row {n}", "label": labels[n % len(labels)]}
            for n in range(count)
        )
        path.parent.mkdir(exist_ok=True, parents=True)
        lines = [header] * bool(header) + [row.format(**each) for each in fields]
        write_lines(path, [line.replace("|", "\t") for line in lines])

    for task in TASKS:
        for name in ("train", *task.dev_files):
            labels, count = task.classes or ("0.0", "2.5", "5.0"), 60 if name == "train" else 12
            write(folder / task.name / f"{name}.tsv", *LAYOUTS[task.name], labels, count)
    header = "Lexical Semantics|Predicate-Argument Structure|Logic|Knowledge|Domain|Premise|Hypothesis|Label"
    write(folder / "diagnostic/diagnostic-full.tsv", header, "||Negation||News|{a}|{b}|{label}", TASKS[5].classes, 9)
    return folder
