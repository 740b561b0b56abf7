"""`nlo inspect`."""

import json
import sys
from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from nlo_core.errors import NloError
from nlo_core.settings.flat import parse_assignments
from ray_jobs.cli import options

if TYPE_CHECKING:
    from nlo_core.corpus.reading.source import Source
    from nlo_core.settings.run import CorpusSettings

_LISTED = 12


def inspect(
    corpus: options.Corpora,
    reading: options.Reading,
    config: options.Config = None,
    assignments: options.Assignments = None,
    as_json: Annotated[bool, Option("--json", help="Print the findings as JSON.")] = False,
    sentences: Annotated[bool, Option("--sentences", help="Print every sentence as training sees it.")] = False,
    changes: Annotated[
        bool, Option("--changes", help="Print every sentence whose personal values are replaced.")
    ] = False,
    keep_personal: Annotated[bool, Option("--keep-personal", help="Replace none, as training does with it.")] = False,
) -> None:
    """Show how a corpus will be read. Starts no Ray."""
    if as_json + sentences + changes > 1:
        raise NloError("Choose one of --json, --sentences and --changes.")
    source = reading.source(*corpus)
    from nlo_core.corpus.reading import inspection
    from nlo_core.settings.run import CorpusSettings
    from nlo_core.storage.location import Location

    settings = CorpusSettings()
    if config or assignments:  # the whole of the settings takes seconds to import
        from nlo_core.pipeline.settings import read_settings, validate_settings

        written = read_settings(Location.parse(config)).values if config else {}
        settings = validate_settings(written | parse_assignments(assignments or [])).corpus
    if keep_personal:
        settings = settings.model_copy(update={"personal": "keep"})
    if sentences or changes:
        (_print_sentences if sentences else _print_changes)(source, settings)
        return
    found = inspection.inspect(source, settings)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _print(found, f"over {settings.max_words} words or {settings.max_characters:,} characters")


def _print_sentences(source: "Source", settings: "CorpusSettings") -> None:
    from nlo_core.corpus.reading.inspection import training_rows

    for _, rows, _ in training_rows(source, settings):
        sys.stdout.writelines(f"{text}\n" for text in rows["text"].to_pylist())
    source.tell_dropped()


def _print_changes(source: "Source", settings: "CorpusSettings") -> None:
    """Print each change as a diff does: where it is, the sentence as it was, and the sentence that training sees."""
    from nlo_core.corpus.reading.inspection import training_rows

    changed = total = 0
    for reading, rows, replacements in training_rows(source, settings):
        for change in replacements:
            print(
                f"{reading.file.shown}, row {rows['row'][change.row].as_py() + 1}\n- {change.before}\n+ {change.after}"
            )
        changed += len(replacements)
        total += len(rows)
    print(f"{changed:,} of {total:,} sentences change.", file=sys.stderr)


def _print(found: dict[str, Any], limits: str) -> None:
    from nlo_core.corpus.personal.values import describe_replaced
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
    if replaced := describe_replaced(found["replaced"]):
        changed = f"{found['replaced']['sentences']:,} sentences, with invented values in place of {replaced}"
        show("changed", f"{changed} (--changes lists them)")
    else:
        show("changed", "nothing")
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
