"""`nlo inspect`."""

import json
from collections import Counter
from typing import Annotated, Any

from typer import Option

from nlo_core.errors import NloError
from nlo_core.settings.flat import parse_assignments
from ray_jobs.cli import options

_LISTED = 12


def inspect(
    corpus: options.Corpora,
    reading: options.Reading,
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    sentences: Annotated[bool, Option("--sentences", help="Print every sentence that is kept, one a line.")] = False,
) -> None:
    """Show how a corpus will be read. Starts no Ray."""
    if as_json and sentences:
        raise NloError("Choose one of --json and --sentences.")
    source = reading.source(*corpus)
    from nlo_core.corpus.reading import inspection
    from nlo_core.settings.run import CorpusSettings
    from nlo_core.storage.location import Location

    settings = CorpusSettings()
    if config or assignments:  # the whole of the settings takes seconds to import
        from nlo_core.pipeline.settings import read_settings, validate_settings

        written = read_settings(Location.parse(config)).values if config else {}
        settings = validate_settings(written | parse_assignments(assignments or [])).corpus
    if sentences:
        for text in source.sentences(settings):
            print(text)
        source.require_columns()
        return
    found = inspection.inspect(source, settings)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _print(found, f"over {settings.max_words} words or {settings.max_characters:,} characters")


def _print(found: dict[str, Any], limits: str) -> None:
    from nlo_core.corpus.reading.source import describe_dropped

    def show(heading: str, text: str) -> None:
        print(f"{heading:<11} {text}")

    if found["sampled"]:
        show(
            "sample",
            f"The corpus is large ({found['bytes'] / 1e6:,.0f} MB). These counts are of its files' first rows.",
        )
    for layout, count in Counter(map(_layout, found["files"])).most_common(_LISTED):
        show("format", f"{layout} ({count:,} file{'s' * (count > 1)})")
    show("rows", f"{found['rows']:,}")
    show("sentences", f"{found['sentences']:,} kept (duplicates among them: {found['duplicates']:,})")
    show("dropped", describe_dropped(found["dropped"].items()) + f" ({limits})" * bool(found["dropped"]["too_long"]))
    if words := found["words"]:
        show("words", "mean {mean:.1f}, median {median}, 95% up to {p95}; from {min} to {max}".format(**words))
    if labels := [f"{label} {count:,}" for label, count in found["labels"].items()]:
        show("labels", ", ".join(labels[:_LISTED]) + f" and {len(labels) - _LISTED:,} more" * (len(labels) > _LISTED))
    for number, example in enumerate(found["examples"]):
        label, given = example["label"], example["given"]
        show("" if number else "examples", f"[{label}] " * bool(label) + example["text"] + f" <- {given}" * bool(given))


def _layout(file: dict[str, Any]) -> str:
    chosen = [
        f"{role} from {' and '.join(map(repr, names))}"
        for role, names in file["columns"].items()
        if names and role != "found"
    ]
    return "; ".join([file["format"], *chosen])
