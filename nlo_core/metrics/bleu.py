"""Reconstruction BLEU."""

from collections.abc import Sequence

from sacrebleu.metrics import BLEU

from nlo_core.corpus.text import protocol_words


def bleu(outputs: Sequence[str], originals: Sequence[str]) -> float:
    """Corpus BLEU-4, from 0 to 100, over the protocol's words, so that it is the same for any tokeniser."""

    def spaced(sentences: Sequence[str]) -> list[str]:
        return [" ".join(protocol_words(sentence)) for sentence in sentences]

    # Without `effective_order`, sentences of under four words would score 0 against themselves.
    return float(
        BLEU(tokenize="none", force=True, effective_order=True).corpus_score(spaced(outputs), [spaced(originals)]).score
    )
