"""`nlo ab` and `nlo tally`."""

import json
import re
import secrets
import sys
from typing import Annotated, Any

from typer import Argument, Option

from nlo_core.baselines import outside_data_notices
from nlo_core.errors import NloError
from nlo_core.settings.outside import split_names
from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table

_SYSTEM = re.compile(
    r"(?P<system>\w+|[\w.]+:[A-Z]\w*)(?i::(?:t=(?P<temperature>\d*\.?\d+)|beam=(?P<beam>\d+)|(?P<greedy>greedy)))?"
)


def ab(
    run: options.Run,
    out: Annotated[str, Option(metavar="SHEET", help="The CSV file for raters.")],
    key: Annotated[
        str | None, Option(metavar="FILE", help="Where the key goes. Default: SHEET's name with .key.json.")
    ] = None,
    systems: Annotated[
        str, Option(metavar="A,B", help="Each may end in :T=0.5, :beam=5 or :greedy. The default is T=1.")
    ] = "outlines,lstm",
    count: Annotated[int, Option("-n", metavar="N", min=1, max=100_000, help="How many pairs.")] = 100,
    seed: Annotated[int | None, Option(metavar="S", help="The same seed gives the same sheet and key.")] = None,
    device: options.Device = "auto",
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Write a blind sheet on which people compare two systems' samples, and its key."""
    from nlo_core.storage.location import Location
    from nlo_core.storage.outputs import check_output

    names = [name.strip() for name in systems.split(",")]
    if len(names) != 2 or names[0] == names[1]:
        raise NloError(f"--systems takes two different systems, such as outlines:beam=5,lstm:T=0.5; got {systems!r}.")
    choices = {name: _sampling(name) for name in names}
    sheet_file, key_file = Location.parse(out), Location.parse(key or re.sub(r"(?i)\.csv$", "", out) + ".key.json")
    for file, other in ((sheet_file, key_file), (key_file, sheet_file)):
        check_output(file, [other], False, "Raters' answers may depend on it, so choose another name.")
    from nlo_core import OutlineModel
    from nlo_core.evaluation.rating.sheet import make_sheet
    from nlo_core.settings.seeds import derive_seed

    model = OutlineModel.load(run, device=device, keep_personal=keep_personal)
    seed = secrets.randbits(63) if seed is None else seed
    samples = {name: model.sample(count, seed=derive_seed(seed, name), **how) for name, how in choices.items()}
    for name, sentences in samples.items():
        if count >= 10 and len(set(sentences)) == 1:
            raise NloError(
                f"{name} writes one sentence every time, which raters would recognise. Give it a temperature."
            )
    for notice in outside_data_notices(how["system"] for how in choices.values()):
        print(notice, file=sys.stderr)
    sheet, sides = make_sheet(samples, seed)
    key_file.write_json(sides.model_dump(mode="json"))
    sheet_file.write_bytes(sheet)
    print(f"Sheet: {sheet_file} (a copy for each rater)\nKey:   {key_file} (keep it from them)")


def tally(
    sheets: Annotated[list[str], Argument(metavar="SHEET...", help="Filled sheets as CSV, one for each rater.")],
    key: Annotated[str, Option(metavar="FILE", help="The key that `nlo ab` wrote.")],
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Count the preferences on filled sheets, with 95% confidence intervals."""
    from nlo_core.corpus.reading.source import Source
    from nlo_core.evaluation.rating import tally as counting
    from nlo_core.evaluation.rating.sheet import Key
    from nlo_core.storage.location import Location

    sides = Key.read(Location.parse(key))
    found = Source(*sheets).files
    files = {
        (str(file.location), file.member): file for file in found if str(file.location) != str(Location.parse(key))
    }
    counted = counting.tally(list(files.values()), sides, encoding)
    if as_json:
        print(json.dumps(counted, indent=2))
        return
    print(f"Sheets: {counted['sheets']:,}. Blank answers, left out: {counted['blank']:,}.")
    table = [["question", "preferred", "share", "95% interval", "items", "answers"]]
    for question, own in counted["questions"].items():
        for choice, share in own["shares"].items():
            interval = "{:.1%} to {:.1%}".format(*own["intervals"][choice])
            table.append([question, choice, f"{share:.1%}", interval, f"{own['items']:,}", f"{own['answers']:,}"])
    print_table(table, text_columns=2)
    for notice in outside_data_notices(name.lower().partition(":")[0] for name in sides.systems):
        print(notice)


def _sampling(name: str) -> dict[str, Any]:
    if not (match := _SYSTEM.fullmatch(name)):
        raise NloError(f"Cannot read the system {name!r}. Write it as outlines, outlines:beam=5 or lstm:T=0.5.")
    (system,) = split_names(match["system"])
    if match["beam"]:
        return {"system": system, "beam": int(match["beam"])}
    return {"system": system, "temperature": 0 if match["greedy"] else float(match["temperature"] or 1)}
