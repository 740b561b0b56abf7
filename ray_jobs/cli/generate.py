"""`nlo sample` and `nlo interpolate`."""

import sys
from typing import Annotated

from typer import Argument, Option

from nlo_core.baselines import outside_data_notices
from nlo_core.errors import NloError
from ray_jobs.cli import options
from ray_jobs.cli.rewrite import warn_of_unreadable

Label = Annotated[str | None, Option(metavar="L", help="One of the labels that the model was trained with.")]
Given = Annotated[str | None, Option(metavar="TEXT", help="The sentence to write for, if it was trained on pairs.")]
Code = Annotated[int | None, Option(metavar="C", help="An InfoGAN code, from 0, if it was trained with gan.codes.")]


def sample(
    run: options.Run,
    count: Annotated[int, Option("-n", metavar="N", help="How many sentences.")] = 10,
    temperature: Annotated[float | None, Option(metavar="T", help="Higher is more varied. Try 0.7.")] = None,
    top_k: Annotated[int | None, Option(metavar="K", help="Draw from the K likeliest tokens.")] = None,
    top_p: Annotated[float | None, Option(metavar="P", help="Draw from the likeliest tokens that reach P.")] = None,
    greedy: Annotated[bool, Option("--greedy", help="Take the likeliest token.")] = False,
    beam: options.Beam = None,
    noise: Annotated[
        float | None, Option(metavar="R", help="Noise on the outlines; more is more fluent. Default: the model's.")
    ] = None,
    seed: options.Seed = None,
    label: Label = None,
    given: Given = None,
    code: Code = None,
    system: Annotated[str, Option(metavar="NAME", help="outlines, or a baseline from --systems.")] = "outlines",
    device: options.Device = "auto",
    prior: options.Prior = None,
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Write new sentences, one a line."""
    if greedy:
        if (temperature, top_k, top_p, beam) != (None, None, None, None):
            raise NloError("--greedy goes with none of --temperature, --top-k, --top-p and --beam.")
        temperature = 0
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device, prior=prior, keep_personal=keep_personal)
    for notice in outside_data_notices({system} & set(model.systems)):
        print(notice, file=sys.stderr)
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
        noise=noise,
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
    beam: options.Beam = None,
    seed: options.Seed = None,
    label: Label = None,
    given: Given = None,
    code: Code = None,
    device: options.Device = "auto",
    prior: options.Prior = None,
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Write the sentences along a path between two outlines, one a line."""
    from nlo_core import OutlineModel

    model = OutlineModel.load(run, device=device, prior=prior, keep_personal=keep_personal)
    warn_of_unreadable(model, [text for text in (start, end) if text])
    for line in model.interpolate(
        start, end, method=method, steps=steps, beam=beam, seed=seed, label=label, given=given, code=code
    ):
        print(line)
