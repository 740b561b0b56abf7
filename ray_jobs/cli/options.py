"""Options that several commands share."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from nlo_core.baselines import BASELINES
from nlo_core.decoders import DECODERS
from nlo_core.encoders import ENCODERS
from nlo_core.encoders.hub_options import HubOptions
from nlo_core.errors import NloError
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import parse_assignments
from nlo_core.settings.outside import allow, allow_chosen
from nlo_core.settings.table import one_of

if TYPE_CHECKING:
    from nlo_core.corpus.reading.source import Source


def model_folder(context: Context, value: str | None) -> str | None:
    """Turn MLflow's address of a run or a model into a folder that holds that model. Anything else stays as it is."""
    return _resolved(value, context.params.get("tracking_uri"), whole_run=False)


def run_folder(context: Context, value: str | None) -> str | None:
    """Turn MLflow's address of a run or a model into the folder that it was trained in, finished or not."""
    return _resolved(value, context.params.get("tracking_uri"), whole_run=True)


def _resolved(value: str | None, tracking_uri: str | None, whole_run: bool) -> str | None:
    if not (value and value.startswith(("runs:/", "models:/"))):
        return value
    from ray_jobs.tracking import addresses, store

    return addresses.resolve(value, store.store_uri(tracking_uri), whole_run=whole_run)


def _registry_name(value: str | None) -> str | None:
    if value is not None and (not value.strip() or set(value) & set("/:@")):
        raise NloError(f"--register {value!r} is no name for a model. Give one with no slash, colon or @.")
    return value


Run = Annotated[
    str, Argument(metavar="RUN", help="A run or model folder, or a runs:/ or models:/ address.", callback=model_folder)
]
RunFolder = Annotated[str, Argument(metavar="RUN", help="A run folder, or its runs:/ address.", callback=run_folder)]
Register = Annotated[
    str | None,
    Option(metavar="NAME", help="Add the model to MLflow's registry, by this name.", callback=_registry_name),
]
Beam = Annotated[int | None, Option(metavar="B", help="Beam search of this width.")]
Prior = Annotated[str | None, Option(metavar="NAME", help=f"Another prior that the model has: {one_of(PRIORS)}.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int | None, Option(metavar="S", help="The same seed gives the same text.")]
Candidates = Annotated[
    int | None, Option(metavar="N", help="Have the decoder write N candidates, and keep the closest. Try 32.")
]
Budget = Annotated[int | None, Option(metavar="N", help="Search by edits, with at most N encoder calls for a vector.")]
FixedSeed = Annotated[int, Option(metavar="S", help="The seed of the search.")]
OptionalRay = Annotated[
    str | None, Option(metavar="RAY", help="Work on this cluster, or on `local`. Default: RAY_ADDRESS, or no Ray.")
]
HubEncoder = Annotated[str | None, Option(metavar="NAME", help="A hub encoder's name or folder, in place of RUN.")]
LanguageModel = Annotated[
    str | None, Option(metavar="NAME", help="A small GPT-style model of the texts' language. Default: distilgpt2.")
]
KeepPersonal = Annotated[
    bool, Option("--keep-personal", help="Let the model write the rare names and other personal values that it learnt.")
]
Components = Annotated[
    list[str] | None,
    Option(metavar="MODULE:CLASS", help="Let a model, run or settings file import this component. May be repeated."),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting. May be repeated.")
]
TrackingUri = Annotated[
    str | None,
    Option(
        metavar="URI",
        help="The MLflow store. Default: MLFLOW_TRACKING_URI, or a SQLite file of your own.",
        is_eager=True,  # so that a runs:/ address is looked up in it
    ),
]

_CORPORA = Argument(
    metavar="CORPUS...", help="Files, folders, patterns, hf:// data sets, snli, wmt15 or demo (synthetic)."
)
Corpora = Annotated[list[str], _CORPORA]
Column = Annotated[
    list[str] | None, Option(metavar="NAME", help="A table's column of sentences, by name or number. May be repeated.")
]
Prose = Annotated[bool, Option("--prose", help="Cut running text into sentences.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The text files' encoding.")]

Config = Annotated[str | None, Option(metavar="FILE", help="YAML settings, applied over the preset.")]
VectorColumn = Annotated[str | None, Option(metavar="NAME", help="Which column, array or path holds the vectors.")]


def _option(metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


def _names(table: Iterable[str]) -> str:
    return ", ".join([*table, "MODULE:CLASS"])


@dataclass(frozen=True)
class Reading:
    """The options of every command that reads a corpus."""

    column: Column = None
    label_column: Annotated[
        str | None, _option("NAME", "Its column of labels; or @file, @folder, @suffix or @none.")
    ] = None
    given_column: Annotated[str | None, _option("NAME", "Its column of input sentences, for pairs.")] = None
    prose: Prose = False
    encoding: Encoding = "utf-8"
    split: Annotated[str | None, _option("NAME", "One split of a JSON file, or one sheet of a workbook.")] = None
    role: Annotated[str | None, _option("NAME", "Of conversations, keep this role's turns, such as user.")] = None

    keep_unlabelled: Annotated[
        bool, Option("--keep-unlabelled", help="Keep rows that have no label. They train the decoder.")
    ] = False
    format: Annotated[
        str | None, _option("NAME", "Read the files as text, csv, tsv, json, jsonl or another format.")
    ] = None

    def source(self, *addresses: str, **changes: Any) -> "Source":
        from nlo_core.corpus.reading.options import ReadOptions
        from nlo_core.corpus.reading.source import Source
        from nlo_core.terminal import Terminal

        others = {name: value for name, value in vars(self).items() if name != "column"} | changes
        return Source(*addresses, options=ReadOptions(tuple(self.column or ()), **others), listener=Terminal())


@dataclass(frozen=True)
class Hub:
    """The options of the commands that take a hub encoder in place of a run."""

    prefix: Annotated[str, _option("TEXT", "That encoder's prompt, with any space that ends it: 'query: '.")] = ""
    prompt_name: Annotated[str | None, _option("NAME", "Or one of its own prompts, such as query.")] = None
    dimensions: Annotated[int | None, _option("N", "The vectors are its first N dimensions (Matryoshka).")] = None
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Run the Python code that comes with that encoder.")
    ] = False

    def checked(self, run: str | None) -> HubOptions:
        if run and (chosen := [name for name, value in vars(self).items() if value]):
            raise NloError(
                f"--{chosen[0].replace('_', '-')} goes with --encoder. A run's encoder is as it was trained."
            )
        return HubOptions(**vars(self))


@dataclass(frozen=True)
class Training:
    """The options that `nlo train` and `nlo sweep` share."""

    out: Annotated[str, _option("RUN", "The folder for the model, the report and the stages.")]
    corpus: Annotated[list[str] | None, _CORPORA] = None
    preset: Annotated[str | None, _option("NAME", "demo, cpu, transformer, embeddings, pretrained, gpu or paper.")] = (
        None
    )
    minutes: Annotated[float | None, _option("N", "Size the networks so that training takes N minutes here.")] = None
    config: Config = None
    assignments: Assignments = None
    workers: Annotated[int | None, _option("N", "Workers for every network. Default: those that are fastest.")] = None
    encoder: Annotated[
        str | None, _option("NAME", f"{_names(ENCODERS)}, a hub model's name or folder, or a word-vector file.")
    ] = None
    decoder: Annotated[
        str | None, _option("NAME", f"{_names(DECODERS)}, or a causal language model's hub name or folder.")
    ] = None
    vectors: Annotated[
        str | None, _option("FILE", "Ready-made vectors in place of an encoder. With their texts, they need no CORPUS.")
    ] = None
    vector_column: VectorColumn = None
    systems: Annotated[str | None, _option("A,B", f"Baselines to train too: {_names(BASELINES)}.")] = None
    prior: Annotated[
        str | None, _option("A,B", f"{_names(PRIORS)}. The first is the model's; all are compared.", "--prior")
    ] = None
    valid: Annotated[str | None, _option("FILE", "The corpus's own validation split.")] = None
    reference: Annotated[str | None, _option("FILE", "The corpus's own test split, for scoring.")] = None
    keep_personal: Annotated[
        bool,
        Option("--keep-personal", help="For public text: learn its addresses and numbers, and write its rare names."),
    ] = False
    overwrite: Annotated[bool, Option("--overwrite", help="Allow parts of a finished model to be replaced.")] = False
    seed: Annotated[int | None, _option("S", "The seed of training and evaluation. It changes no split.")] = None
    limit: Annotated[int | None, _option("N", "Use a seeded sample of N sentences, before splitting.")] = None
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would run; train also estimates its cost.")] = False
    print_settings: Annotated[bool, Option("--settings", help="Print every setting as YAML, and stop.")] = False
    cache: Annotated[str | None, _option("DIR", "Keep stages here, to share them between runs.")] = None
    address: Annotated[str | None, _option("RAY", "A Ray cluster to join. Default: RAY_ADDRESS, or a private Ray.")] = (
        None
    )
    tracking_uri: TrackingUri = None
    init: Annotated[
        str | None,
        Option(metavar="RUN", help="Keep this model's encoder, and go on training the rest.", callback=model_folder),
    ] = None
    register: Register = None
    as_json: Json = False

    def __post_init__(self) -> None:
        allow_chosen(parse_assignments(self.assignments or []))
        allow_chosen({"encoder.name": self.encoder, "decoder.name": self.decoder, "systems": self.systems})


def run_and_files(
    paths: list[str], encoder: str | None, usage: str, most: int | None = 1
) -> tuple[str | None, list[str]]:
    """Split a command's arguments into its run, which `--encoder` takes the place of, and at most `most` files."""
    run, files = (None, paths) if encoder else (paths[0], paths[1:])
    if not 1 <= len(files) <= (most or len(files)):
        raise NloError(f"Give RUN {usage}, or else --encoder NAME {usage}.")
    return _resolved(run, None, whole_run=False), files


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with `--component`, and each dataclass parameter replaced by its fields."""
    declared = inspect.signature(command).parameters
    parameters: list[inspect.Parameter] = []
    groups: dict[str, Any] = {name: each.annotation for name, each in declared.items() if is_dataclass(each.annotation)}
    for name, parameter in declared.items():
        parameters += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]
    parameters.append(
        inspect.Parameter("component", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Components)
    )

    @wraps(command)
    def call(component: list[str] | None, **values: Any) -> None:
        allow(component or [])
        allow_chosen({"prior": values.get("prior"), "systems": values.get("system")})
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in group.__annotations__})
        command(**values)

    call.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(call)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    return call
