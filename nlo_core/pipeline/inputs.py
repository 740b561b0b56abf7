"""The files and folders that a command reads, which `storage/outputs.py` keeps its output from replacing."""

from collections.abc import Iterator
from contextlib import suppress

from nlo_core.corpus.reading.addresses import find_files
from nlo_core.errors import NloError
from nlo_core.storage.location import Location


def inputs_of(run: str | None, *addresses: str | None) -> Iterator[Location]:
    """Yield what a run or a model consists of and was trained from, and what the `addresses` of files stand for."""
    for address in filter(None, addresses):
        yield from _named(address)
    if run is None:
        return
    from nlo_core.pipeline.run_folder import RunFolder  # which imports torch

    root = Location.parse(run)
    folder = RunFolder(root.parent if root.name == "model" and RunFolder(root.parent).is_run() else root)
    if not folder.is_run():
        yield from _model_files(root)
        return
    record = folder.record()
    yield from folder.own_files()
    # Options and their values are among the arguments too. Only a path is absolute or has a scheme.
    paths = [each for each in record.corpus_arguments if each.startswith("/") or "://" in each]
    yield from (place for path in paths for place in _named(path))


def _named(address: str) -> Iterator[Location]:
    """The file or folder at an address, and the files that it stands for, which links may put elsewhere."""
    if address.startswith("hf://"):  # its files are in the hub's cache, and listing them would download them
        return
    with suppress(NloError):  # it may have gone since
        yield Location.parse(address)
        yield from (file.location for file in find_files(address, skipped=lambda _: None, any_name=True, unpack=False))


def _model_files(root: Location) -> Iterator[Location]:
    from nlo_core.storage.model_folder import MANIFEST, ModelFolder

    model = ModelFolder.open(root)
    yield model.root / MANIFEST
    yield from (model.root / entry.folder for entry in model.manifest.parts.values())
