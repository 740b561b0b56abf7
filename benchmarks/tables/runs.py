"""The trained models that the tables share."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.tables.workspace import Run, Workspace

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SNLI = "snli/sentences.txt"
_FEW_ROWS = ("evaluation.samples=2000", "evaluation.temperatures=[0.7,1.0]", "evaluation.reconstructions=500")
_NO_STUDIES = ("evaluation.interpolations=0", "evaluation.neighbours=0")
BRIEF_EVALUATION = (*_FEW_ROWS, *_NO_STUDIES)
"""For runs of which only one study is published."""
_ONE_ROW = (*BRIEF_EVALUATION, "evaluation.beam=null")
_UNSCORED = (
    "evaluation.samples=100",
    "evaluation.reconstructions=100",
    "evaluation.steered_samples=100",
    "evaluation.neighbours=0",
)
"""For runs of which no part of the report is published."""
_UNSCORED_UNLABELLED = tuple(change for change in _UNSCORED if "steered" not in change)

# On one thread, the LSTM then trains for at least as long as the encoder, the decoder and the GAN together.
_COMPARED = ("lstm.epochs=10", "evaluation.temperatures=[0.5,0.7,0.85,1.0]")
_PAPERS_SPLIT = ("corpus.reference_share=0.45", "corpus.max_valid=null", "corpus.max_reference=null")
_TREEBANK_FILES = {"train": "", "valid": "--valid=", "test": "--reference="}


def snli(work: Workspace) -> Run:
    options = "--preset=cpu", "--prior=wgan,gmm,flow", "--systems=ngram,lstm,arae"
    return work.train("snli", work.corpus(SNLI), *options, changes=[*_PAPERS_SPLIT, *_COMPARED])


def infogan(work: Workspace) -> Run:
    """It shares its encoder and decoder with `snli`."""
    changes = [*_PAPERS_SPLIT, *BRIEF_EVALUATION, "gan.codes=10"]
    return work.train("infogan", work.corpus(SNLI), "--preset=cpu", changes=changes)


def premises(work: Workspace) -> Run:
    files = work.corpus("snli/train_pairs.jsonl"), f"--reference={work.corpus('snli/snli_1.0_dev.jsonl.gz')}"
    options = "--given-column=sentence2", "--label-column=gold_label", f"--encoder={MINILM}", "--systems=seq2seq"
    changes = [*BRIEF_EVALUATION, "evaluation.judge=cross-encoder/nli-MiniLM2-L6-H768"]
    return work.train("premises", *files, *options, "--preset=cpu", changes=changes)


def senticap(work: Workspace) -> Run:
    changes = [*BRIEF_EVALUATION, "evaluation.shifts=1000"]
    return work.train("senticap", work.corpus("senticap"), "--preset=cpu", changes=changes)


def _banking(work: Workspace, name: str, file: Path, *options: str, changes: Sequence[str] = ()) -> Run:
    common = f"--reference={work.corpus('banking77/test.csv')}", "--label-column=category", "--preset=embeddings"
    return work.train(name, file, *common, *options, changes=[*_UNSCORED, *changes])


def bank(work: Workspace) -> Run:
    return _banking(work, "bank", work.corpus("banking77/train.csv"))


def bank_with_every_prior(work: Workspace) -> Run:
    """It shares its decoder with `bank`."""
    return _banking(work, "bank-priors", work.corpus("banking77/train.csv"), "--prior=ppca,wgan,gmm,flow")


def bank_without_labels(work: Workspace) -> Run:
    files = work.corpus("banking77/train.csv"), f"--reference={work.corpus('banking77/test.csv')}"
    return work.train(
        "bank-unlabelled", *files, "--preset=embeddings", "--prior=ppca,wgan", changes=_UNSCORED_UNLABELLED
    )


def senticap_over_a_hub_encoder(work: Workspace) -> Run:
    options = "--preset=embeddings", "--prior=ppca,wgan"
    return work.train("senticap-hub", work.corpus("senticap"), *options, changes=_UNSCORED)


def ppca_sweep(work: Workspace) -> Run:
    """It shares its decoder with `bank`, and starts from one wide Gaussian for each label."""
    files = work.corpus("banking77/train.csv"), f"--reference={work.corpus('banking77/test.csv')}"
    options = "--label-column=category", "--preset=embeddings", "--space=ppca", "--trials=16", "--concurrent=1"
    start = "ppca.rows=400", "ppca.residual=1", "ppca.scale=1"
    return work.sweep("ppca", *files, *options, changes=[*_UNSCORED, *start])


def with_personal_values(work: Workspace, policy: str) -> Run:
    files = work.corpus("banking77/train.csv"), work.corpus("open_text/personal.jsonl"), work.folder / "personal.csv"
    work.python("personal-corpus", "benchmarks.personal", "mix", *files)
    return _banking(work, f"personal-{policy}", files[-1], changes=[f"corpus.personal={policy}"])


def few_shot_files(work: Workspace) -> Path:
    folder = work.folder / "few-shot"
    work.python("few-shot", "benchmarks.few_shot", "split", work.corpus("banking77/train.csv"), folder)
    return folder


def few(work: Workspace) -> Run:
    return work.train(
        "few", few_shot_files(work) / "few.csv", "--label-column=label", "--preset=embeddings", changes=_UNSCORED
    )


def few_with_unlabelled(work: Workspace) -> Run:
    options = "--label-column=label", "--keep-unlabelled", "--preset=embeddings"
    return work.train("mixed", few_shot_files(work) / "mixed.csv", *options, changes=_UNSCORED)


def novel(work: Workspace) -> Run:
    """The baseline is the decoder's language model with no vector, fine-tuned for about as long."""
    options = "--prose", "--preset=pretrained", "--systems=gpt"
    changes = ["gpt.max_steps=150"]
    return work.train("novel", work.corpus("fiction/Stevenson_Treasure_1883.txt"), *options, changes=changes)


def demo(work: Workspace) -> Run:
    return work.train("demo", "demo", "--preset=demo")


def noise_sweep(work: Workspace) -> Run:
    """It shares its encoder and its GAN with `snli`. As in the paper, every decoder has one fixed radius."""
    changes = [*_PAPERS_SPLIT, *BRIEF_EVALUATION, "decoder.epochs=2", "decoder.keep_bleu=null"]
    options = "--preset=cpu", "--space=noise", "--min-bleu=0", "--replicates=0"
    return work.sweep("noise", work.corpus(SNLI), *options, changes=changes)


def encoder_sweep(work: Workspace) -> Run:
    options = "--limit=8000", "--preset=cpu", "--space=encoder", "--min-bleu=0", "--concurrent=1", "--replicates=0"
    changes = [*_UNSCORED_UNLABELLED, *_NO_STUDIES, "evaluation.reconstructions=500", "gan.steps=1000"]
    return work.sweep("encoders", work.corpus(SNLI), *options, changes=changes)


def word_vectors(work: Workspace, encoder: str) -> Run:
    """Only the encoder is probed, so the decoder and the prior get a token effort."""
    options = "--preset=cpu", f"--encoder={encoder}", "--prior=gmm"
    own = ["word2vec.sample=300000", "word2vec.epochs=5"] if encoder == "word2vec" else []
    changes = [*_UNSCORED_UNLABELLED, *_NO_STUDIES, "decoder.steps=25", *own]
    return work.train(encoder, work.corpus("news"), *options, changes=changes)


def treebank(work: Workspace) -> Run:
    files = (f"{option}{work.corpus(f'ptb/{name}.txt')}" for name, option in _TREEBANK_FILES.items())
    return work.train("treebank", *files, "--config=benchmarks/settings/ptb.yaml")


def unscored(work: Workspace, corpus: str) -> Run:
    changes = [*_UNSCORED_UNLABELLED, *_NO_STUDIES]
    return work.train(corpus, work.corpus(corpus), "--preset=cpu", changes=changes)


def books(work: Workspace) -> Run:
    return in_minutes(work, "books", 12, samples=10_000)


def in_minutes(work: Workspace, corpus: str, minutes: int, samples: int) -> Run:
    options = f"--minutes={minutes}", "--systems=transformer"
    changes = [f"evaluation.samples={samples}"]
    return work.train_on_every_core(f"{corpus}-{minutes}", work.corpus(corpus), *options, changes=changes)


def with_codes(work: Workspace, corpus: str, run: Run) -> Run:
    """An InfoGAN over the run's encoder and decoder."""
    changes = [*_UNSCORED_UNLABELLED, *_NO_STUDIES, "evaluation.noises=[]", "evaluation.steered_samples=2000"]
    changes += ["systems=[]", "gan.codes=10", "gan.mixture=false", "gan.steps=1000"]
    options = work.corpus(corpus), f"--config={run.folder / 'config.yaml'}"
    return work.train(f"{run.folder.name}-codes", *options, changes=changes)


def reviews(work: Workspace, site: str) -> Run:
    return work.train(site, work.corpus(site), "--preset=cpu", "--systems=ngram", changes=_ONE_ROW)
