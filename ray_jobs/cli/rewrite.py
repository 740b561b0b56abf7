"""Commands that write text for the user's own sentences: `reconstruct` and `paraphrase`."""

import json
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options

if TYPE_CHECKING:
    from nlo_core import OutlineModel

_SENTENCES_AT_ONCE = 8192


def warn_of_unreadable(model: "OutlineModel", sentences: Sequence[str]) -> None:
    """Print a warning if the model cannot read some of the user's sentences."""
    if warning := model.warning_for_sentences(sentences):
        print(f"Warning: {warning}", file=sys.stderr)


def reconstruct(
    run: options.Run,
    file: Annotated[str, Argument(metavar="FILE", help="Sentences, in any form that a corpus may have.")],
    reading: options.Reading,
    beam: options.Beam = None,
    device: options.Device = "auto",
    candidates: options.Candidates = None,
    budget: options.Budget = None,
    seed: options.FixedSeed = 0,
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Encode each sentence of a file and decode it again: one line out for each line or row in."""
    from nlo_core.corpus.traced import Traced

    corpus = Traced(reading.source(file, keep_unlabelled=True))
    blocks = list(corpus.blocks(_SENTENCES_AT_ONCE))
    if notice := corpus.notice("Each has a blank line, unless it ends the file."):
        print(notice, file=sys.stderr)
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device, keep_personal=keep_personal)
    warn_of_unreadable(model, [line for lines in blocks for line in lines if line])
    for lines in blocks:
        print(*model.reconstruct(lines, beam=beam, candidates=candidates, budget=budget, seed=seed), sep="\n")


def paraphrase(
    run: options.Run,
    reading: options.Reading,
    sentence: Annotated[str | None, Argument(metavar="[SENTENCE]", help="The sentence to vary.")] = None,
    file: Annotated[str | None, Option(metavar="FILE", help="Vary each sentence of this file instead.")] = None,
    count: Annotated[int, Option("-n", metavar="N", help="Variants of each sentence.")] = 5,
    distance: Annotated[
        float | None, Option(metavar="D", help="0 stays closest, and 1 drifts far. Default: 0.3.")
    ] = None,
    label: Annotated[str | None, Option(metavar="L", help="Shift the sentence toward this label.")] = None,
    shift: Annotated[float | None, Option(metavar="X", help="How far toward --label. Default: 1.")] = None,
    candidates: Annotated[int | None, Option(metavar="N", help="Tried for each variant. Default: 9.")] = None,
    min_similarity: Annotated[
        float | None, Option(metavar="X", help="Leave out variants whose cosine to the sentence is lower. Try 0.85.")
    ] = None,
    seed: options.Seed = None,
    as_json: Annotated[bool, Option("--json", help="A line of JSON for each sentence, with its variants.")] = False,
    device: options.Device = "auto",
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Write distinct variants of a sentence, one a line. With --file, a blank line ends each sentence's."""
    if (sentence is None) == (file is None):
        raise NloError("Give one sentence, in quotes, or --file FILE.")
    if sentence is not None and os.path.isfile(sentence):
        raise NloError(f"{sentence} is a file. Give it with --file.")
    sentences = [sentence or ""]
    if file is not None:
        source = reading.source(file, keep_unlabelled=True)
        sentences = list(source.sentences())
        source.require_columns()
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device, keep_personal=keep_personal)
    warn_of_unreadable(model, sentences)
    paraphrases = model.paraphrase(
        sentences,
        count,
        distance=distance,
        label=label,
        shift=shift,
        candidates=candidates,
        min_similarity=min_similarity,
        seed=seed,
    )
    for original, variants in zip(sentences, paraphrases, strict=True):
        lines = [json.dumps({"text": original, "variants": variants}, ensure_ascii=False)] if as_json else variants
        sys.stdout.writelines(f"{line}\n" for line in lines)
        if file and not as_json:
            print()
    if short := sum(len(variants) < count for variants in paraphrases):
        which = "The sentence has" if file is None else f"{short:,} of the sentences have"
        end = ". Raise --distance"
        if min_similarity is not None:
            end = f" with a similarity of {min_similarity:g} or more. Lower --min-similarity, or raise --candidates"
        print(f"Warning: {which} fewer than {count} distinct variants{end}.", file=sys.stderr)
