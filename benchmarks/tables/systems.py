"""The tables of each encoder and each language model, beside the figures that their authors published."""

from typing import Any

from benchmarks.tables import runs
from benchmarks.tables.markdown import percent, table
from benchmarks.tables.workspace import Workspace

_PUBLISHED_PERPLEXITY = {
    "ngram": "141.2 (Mikolov 2012)",
    "nnlm": "116.7 (the same)",
    "rnn": "124.7 (the same)",
    "lstm": "57.3 (Merity et al. 2018)",
    "transformer": "54.5 (Dai et al. 2019)",
}
_GLUE = {"CoLA": "matthews", "SST-2": "accuracy", "STS-B": "spearman"}
_GLUE_ROWS = "--max-rows=2000"
_PUBLISHED_GLUE = {
    "theirs: ELMo": (36.0, 90.4, 73.3),
    "theirs: GPT": (45.4, 91.3, 80.0),
    "theirs: BERT": (52.1, 93.5, 85.8),
}
"""Devlin et al. 2019, Table 1."""
_PUBLISHED_ANALOGIES = {"lsa": "MSR's 16.5%, from 320M words", "word2vec": "Google's 53.3%, from 783M words"}
"""Mikolov, Yih and Zweig 2013, and Mikolov et al. 2013."""


def treebank(work: Workspace) -> str:
    rows = (
        [f"`{row['system']}`", _PUBLISHED_PERPLEXITY.get(row["system"]), row["perplexity"]]
        for row in runs.treebank(work).metrics["perplexity"]["rows"]
    )
    return table(["system", "theirs", "our test perplexity"], rows, 2)


def _glue_scores(findings: dict[str, Any]) -> list[float]:
    scores = {row["task"]: row["scores"] for row in findings["glue"]["rows"]}
    return [100 * scores[task][metric] for task, metric in _GLUE.items()]


def encoders(work: Workspace) -> str:
    glue = f"--glue={work.corpus('glue')}", f"--tasks={','.join(_GLUE)}", _GLUE_ROWS, "--json"
    frozen = work.nlo("glue", "probe", runs.encoder_sweep(work).folder, "--every-encoder", *glue).json()
    tuning = "--fine-tune", "--epochs=2", "--learning-rate=1e-4"
    tuned = work.nlo("glue-tuned", "probe", runs.bank(work).folder, *tuning, *glue).json()
    rows = [
        *([own["encoder"].split("/")[-1], own["bleu"], own["rppl"], *_glue_scores(own)] for own in frozen),
        ["all-MiniLM-L6-v2, `--fine-tune`", None, None, *_glue_scores(tuned)],
        *([name, None, None, *scores] for name, scores in _PUBLISHED_GLUE.items()),
    ]
    return table(["encoder", "BLEU-4", "RPPL", *_GLUE], rows)


def analogies(work: Workspace) -> str:
    def accuracy(encoder: str, file: str) -> str:
        options = runs.word_vectors(work, encoder).folder, f"--analogies={work.corpus(f'analogies/{file}.txt')}"
        total = work.nlo(f"{encoder}-{file}", "probe", *options, "--json").json()["analogies"]["rows"][-1]
        return f"{percent(total['accuracy'])} of {total['coverage']:.0%}"

    rows = (
        [f"`{encoder}`", published, accuracy(encoder, "questions-words"), accuracy(encoder, "msr")]
        for encoder, published in _PUBLISHED_ANALOGIES.items()
    )
    return table(["right, of those covered", "theirs", "Google's questions", "MSR's"], rows, 2)


def corpora(work: Workspace) -> str:
    rows = []
    for name, run in {"Yelp": runs.reviews(work, "yelp"), "Amazon": runs.reviews(work, "amazon")}.items():
        scored = (run.row(*key) for key in (("real", "none"), ("outlines", "T=1.0"), ("ngram", "T=1.0")))
        labelled = {row["decoding"]: row["accuracy"] for row in run.metrics.get("labels", {}).get("rows", [])}
        accuracy = " / ".join(f"{labelled[how]:.0%}" for how in ("none", "T=0.7") if labelled)
        perplexities = (f"{row['fppl']:.0f} / {row['rppl']:.0f}" for row in scored)
        rows.append([name, *perplexities, run.metrics["reconstruction_bleu"], accuracy])
    return table(["FPPL / RPPL at T=1", "real text", "outlines", "`ngram`", "BLEU-4", "sentiment, real / T=0.7"], rows)
