"""The files and folders that a command reads, so that its output replaces none of them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from nlo_core.corpus.reading.addresses import find_files
from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.corpus.splits import SPLITS
from nlo_core.errors import NloError
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import MANIFEST, ModelFolder

if TYPE_CHECKING:
    from nlo_core.pipeline.run_folder import RunFolder


def inputs_of(out: Location, run: str | None, addresses: Iterable[str | None]) -> Iterator[Location]:
    """Yield what the `addresses` of files stand for, and what a run or a model consists of and was trained from.

    A run's files may have moved since it noted their places. So `out` counts too, if it has the name of one of them.
    """
    for address in filter(None, addresses):
        yield from _named(address)
    if run is None:
        return
    from nlo_core.pipeline.run_folder import RunFolder  # which imports torch

    model = ModelFolder.open(Location.parse(run))
    yield model.root / MANIFEST
    yield from (model.root / entry.folder for entry in model.manifest.parts.values())
    if not (folder := RunFolder(model.root.parent)).is_run():
        return
    yield from folder.own_files()
    # Options and their values are among the arguments too. Only a path is absolute or has a scheme.
    paths = [each for each in folder.record().corpus_arguments if each.startswith("/") or "://" in each]
    yield from (place for path in paths for place in _named(path))
    if out.is_file() and (out.name in (path.rpartition("/")[2] for path in paths) or out.name in _trained_on(folder)):
        yield out


def _named(address: str) -> Iterator[Location]:
    """The file or folder at an address, and the files that it stands for, which links may put elsewhere."""
    if address.startswith("hf://"):  # its files are in the hub's cache, and listing them would download them
        return
    with suppress(NloError):  # it may have gone since
        yield Location.parse(address)
        yield from (file.location for file in find_files(address, skipped=lambda _: None, any_name=True, unpack=False))


def _trained_on(folder: "RunFolder") -> Iterator[str]:
    """Yield the names of the files that the run's sentences came from."""
    if survey := folder.record().survey:
        yield from survey.names
    if corpus := folder.stage_folder("corpus"):
        for name in shard_names(corpus, *SPLITS):
            yield from read_shard(corpus / name, ["source"])["source"].unique().to_pylist()
