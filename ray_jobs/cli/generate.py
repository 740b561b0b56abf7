"""`nlo sample`, `nlo reconstruct` and `nlo interpolate`."""

from typing import Annotated

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options

Beam = Annotated[int | None, Option(metavar="B", help="Beam search of this width.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int | None, Option(metavar="S", help="The same seed gives the same text.")]
Label = Annotated[str | None, Option(metavar="L", help="One of the labels that the model was trained with.")]
Given = Annotated[str | None, Option(metavar="TEXT", help="The sentence to write for, if it was trained on pairs.")]
Code = Annotated[int | None, Option(metavar="C", help="An InfoGAN code, from 0, if it was trained with gan.codes.")]

_SENTENCES_AT_ONCE = 8192


def sample(
    run: options.Run,
    count: Annotated[int, Option("-n", metavar="N", help="How many sentences.")] = 10,
    temperature: Annotated[float | None, Option(metavar="T", help="Higher is more varied. Default: 0.7.")] = None,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(metavar="P", help="Draw from the likeliest tokens that reach P.")] = None,
    greedy: Annotated[bool, Option("--greedy", help="Take the likeliest token.")] = False,
    beam: Beam = None,
    seed: Seed = None,
    label: Label = None,
    given: Given = None,
    code: Code = None,
    system: Annotated[str, Option(metavar="NAME", help="outlines, or a baseline from --systems.")] = "outlines",
    device: Device = "auto",
) -> None:
    """Write new sentences, one a line."""
    if greedy:
        if (temperature, top_k, top_p, beam) != (None, None, None, None):
            raise NloError("--greedy goes with none of --temperature, --top-k, --top-p and --beam.")
        temperature = 0
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device)
    for line in model.sample(
        count,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        beam=beam,
        seed=seed,
        label=label,
        given=given,
        code=code,
        system=system,
    ):
        print(line)


def interpolate(
    run: options.Run,
    start: Annotated[str | None, Argument(metavar="[A]", help="The sentence to start from.")] = None,
    end: Annotated[str | None, Argument(metavar="[B]", help="The sentence to reach.")] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="noise, linear or gradient. Default: gradient with A and B, or noise.")
    ] = None,
    steps: Annotated[int, Option(metavar="N", help="How many sentences, with both ends.")] = 10,
    beam: Beam = None,
    seed: Seed = None,
    label: Label = None,
    given: Given = None,
    code: Code = None,
    device: Device = "auto",
) -> None:
    """Write the sentences along a path between two outlines, one a line."""
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device)
    for line in model.interpolate(
        start, end, method=method, steps=steps, beam=beam, seed=seed, label=label, given=given, code=code
    ):
        print(line)


def reconstruct(
    run: options.Run,
    file: Annotated[str, Argument(metavar="FILE", help="Sentences, in any form that a corpus may have.")],
    beam: Beam = None,
    column: options.Column = None,
    label_column: options.LabelColumn = None,
    given_column: options.GivenColumn = None,
    prose: options.Prose = False,
    encoding: options.Encoding = "utf-8",
    device: Device = "auto",
) -> None:
    """Encode each sentence of a file and decode it again: one line out for each sentence in."""
    source = options.source_opener(locals())(file)
    sentences = list(source.sentences())
    source.require_columns()
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device)
    for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
        print(*model.decode(model.encode(sentences[start : start + _SENTENCES_AT_ONCE]), beam=beam), sep="\n")
