"""`nlo score`."""

import json
import sys
from typing import Annotated

from typer import Argument, Option

from ray_jobs.cli import options


def score(
    file: Annotated[str, Argument(metavar="SAMPLES", help="Any system's text, one sentence a line.")],
    reference: Annotated[str, Option(metavar="FILE", help="Real text that the system never saw.")],
    reading: options.Reading,
    train: Annotated[str | None, Option(metavar="FILE", help="Its training text, to count copies.")] = None,
    samples: Annotated[int | None, Option(metavar="N", min=1, help="Score a seeded N of the samples.")] = None,
    tokenized: Annotated[bool, Option("--tokenized", help="Split words at white space only.")] = False,
    order: Annotated[int, Option(metavar="N", min=2, max=6, help="The n-gram order.")] = 5,
    vocab_pad: Annotated[
        int | None,
        Option(metavar="N", min=0, max=10**12, help="Pad vocabularies to N; 0 for none. Default: the reference's + 3."),
    ] = None,
    max_reference: Annotated[int, Option(metavar="N", min=1, help="Use a seeded N of a larger reference.")] = 200_000,
    seed: Annotated[int, Option(metavar="S", help="The seed of --samples.")] = 0,
    mauve: Annotated[
        str | None, Option(metavar="MODEL", help="Add MAUVE, under a language model such as distilbert/distilgpt2.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Score a text file by forward and reverse perplexity, variety and copying."""
    source = reading.source
    from nlo_core.metrics.files import read_reference, read_samples, score_text
    from nlo_core.metrics.scorer import Scorer

    texts = read_samples(scored := source(file), samples, seed)
    if empty := scored.dropped["empty"]:
        print(
            f"Warning: {empty:,} of the samples in {file} were empty. They are not scored, which flatters it.",
            file=sys.stderr,
        )
    held_out = read_reference(source(reference), max_reference)
    scorer = Scorer(held_out, tokenized=tokenized, order=order, vocab_pad=vocab_pad)
    scores = score_text(scorer, texts, source(train) if train else None) | {"empty_samples": empty}
    protocol = scorer.protocol(len(texts)) | {"max_reference": max_reference, "seed": seed}
    if mauve:
        from nlo_core.kernels.devices import pick_device
        from nlo_core.metrics.mauve import MOST_TEXTS, MauveScorer
        from nlo_core.networks.featuriser import Featuriser

        scores["mauve"] = MauveScorer(held_out, Featuriser(mauve, pick_device("auto"))).score(texts)
        protocol |= {"mauve_featuriser": mauve, "mauve_texts": min(len(texts), len(held_out), MOST_TEXTS)}
    if as_json:
        print(json.dumps(scores | {"protocol": protocol}, indent=2))
        return

    def share(key: str) -> str:
        return "n/a" if scores[key] is None else f"{scores[key]:.1%}"

    print(f"FPPL      {scores['fppl']:.2f}  (aim for real text's; lower is blander)")
    print(f"RPPL      {scores['rppl']:.2f}  (lower is better; compare only at equal sample counts)")
    if mauve:
        print(f"MAUVE     {scores['mauve']:.3f}  (1 is best; under {mauve}, on {protocol['mauve_texts']:,} a side)")
    print(f"distinct  {share('distinct_sentences')} of sentences; {scores['distinct_4grams']:,} 4-grams")
    print(f"valid     {share('valid_2grams')} of 2-grams and {share('valid_4grams')} of 4-grams are in the reference")
    if scores["self_bleu_4"] is not None:
        figures = ", ".join(f"{scores[f'self_bleu_{order}']:.3f}" for order in (2, 3, 4, 5))
        print(f"Self-BLEU {figures} for 2- to 5-grams  (aim for real text's; higher is less varied)")
    if empty:
        print(f"empty     {empty:,} samples, which are not scored")
    if train:
        print(f"copies    {share('copy_rate')} of sentences and {share('copy_rate_4grams')} of 4-grams")
    print(f"length    {scores['length_mean']:.1f} words, deviation {scores['length_std']:.1f}")
    print(
        f"protocol  version {protocol['version']}, {len(texts):,} samples, {len(held_out):,} reference sentences, "
        f"{order}-gram, vocabulary padded to {protocol['vocab_pad']:,}, by {protocol['route']}"
    )
