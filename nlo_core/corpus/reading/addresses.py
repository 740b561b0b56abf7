"""From what a user names to the files that it stands for: folders, patterns, archives and the hub."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterator

from nlo_core.corpus.reading import hub
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.sheets import SHEETS
from nlo_core.errors import NloError
from nlo_core.storage.location import Location

_HIDDEN = re.compile(r"(^|/)(\.[^/]|~\$|__MACOSX/|_SUCCESS$|Icon\r$)")
_ABOUT = re.compile(r"(readme|licen[cs]e|copying|dataset_infos?)(\.\w+)?|thumbs\.db|desktop\.ini", re.IGNORECASE)
_UNREADABLE = {
    suffix: advice
    for suffixes, advice in [
        ("numbers", "Save the sheet as CSV"),
        ("tar 7z rar zip", "Unpack it first"),
        ("doc docx odt pdf rtf epub htm html xlf xliff", "Save its text as a .txt file"),
        ("pkl npy npz pt db sqlite", "Save its sentences as Parquet, CSV or text"),
        ("jpg jpeg png gif svg wav mp3 mp4 py sh ipynb", "Name a file of sentences"),
    ]
    for suffix in suffixes.split()
}
_SETTINGS = ("yaml", "yml", "xml")
"""In a folder these mostly hold settings. Such a file is read only if its extension is named."""
_SAVED_DATASET = re.compile(r"state\.json|dataset_(dict|info)\.json|cache-\w+\.arrow")
"""What lies beside the data in a folder from Hugging Face's `save_to_disk`."""


def find_files(address: str, skipped: Callable[[str], None], any_name: bool = False, unpack: bool = True) -> list[File]:
    """The files that an address names, in the order of their names.

    `skipped` is told of each that a folder or archive holds and is no corpus. With `any_name`, a file that is named
    by itself is taken whatever its extension. Without `unpack`, an archive stands for itself and is not opened.
    """
    named_suffix = address.rpartition(".")[2].lower()

    def corpus_files(files: list[File]) -> list[File]:
        return _corpus_files(files, skipped, named_suffix) if unpack else files

    if address in hub.NAMED and (not (local := Location.parse(address)).exists() or _is_run(local)):
        address = hub.NAMED[address]
    if address.startswith("hf://"):
        folder, path = hub.download(address)
        root, shown = Location.parse(folder), address.rstrip("/").removesuffix(path).rstrip("/")
    else:
        root, shown, path = _existing_part(address)

    files: list[File] = []
    for location in _matches(root, path.split("/") if path else []):
        name = shown + location.path.removeprefix(root.path.rstrip("/")) if path else address.rstrip("/")
        named = File(location, name, location.size())
        if location.is_folder():
            files += corpus_files(list(_below(location, name, skipped)))
        elif named.is_archive or glob.has_magic(path):
            files += corpus_files([named])
        elif not any_name and (advice := _UNREADABLE.get(named.suffix[1:])):
            raise NloError(f"{name} is a {named.suffix} file, which nlo does not read. {advice}.")
        else:
            files.append(named)
    if root.is_file() and path and (archive := File(root, shown, root.size())).is_archive:  # a path into it
        if not unpack:
            return [archive]
        members = archive.members()
        inside = [file for file in members if any(fnmatch.fnmatch(file.member or "", p) for p in (path, f"{path}/*"))]
        files = corpus_files(inside)
    elif (
        root.is_file()
        and path
        and (whole := File(root, shown, root.size(), part=path)).suffix in (".json", ".yaml", ".yml", *SHEETS)
    ):
        files = [whole]
    if not files:
        if not path:
            raise NloError(f"{address} holds no text, CSV, JSON or Parquet file. For XML, add /'*.xml' to its name.")
        raise NloError(f"There is no file {'that matches' if glob.has_magic(path) else 'at'} {address}.")
    return files


def _existing_part(address: str) -> tuple[Location, str, str]:
    """The longest start of `address` that exists, as a location and as written, and the rest."""
    if not address:
        raise NloError("A corpus's name is empty. Name a file or a folder.")
    location, parts, rest = Location.parse(address), address.rstrip("/").split("/"), list[str]()
    while parts and not location.exists() and "/" in location.path:
        location = location.parent
        rest.insert(0, parts.pop())
    return location, "/".join(parts) if parts else ".", "/".join(rest)


def _matches(root: Location, parts: list[str]) -> Iterator[Location]:
    if not parts:
        yield root
    elif root.is_folder():
        children = [child for child in root.children() if not _HIDDEN.match(child.name) and not _is_run(child)]
        if parts[0] == "**":
            yield from _matches(root, parts[1:])
            for child in children if parts[1:] else []:
                yield from _matches(child, parts)
        else:
            for child in children:
                if child.name == parts[0] or fnmatch.fnmatchcase(child.name, parts[0]):
                    yield from _matches(child, parts[1:])


def _below(folder: Location, shown: str, skipped: Callable[[str], None]) -> Iterator[File]:
    """A run is left out, so that a corpus whose folder holds its own --out is the same when it is resumed."""
    sizes = folder.sizes()
    runs = tuple(name.removesuffix("run.json") for name in sizes if name.rpartition("/")[2] == "run.json")
    for run in runs:
        skipped(f"{shown}/{run} (a run)")
    for name, size in sizes.items():
        if not name.startswith(runs) and not _HIDDEN.search(name):
            yield File(folder / name, f"{shown}/{name}", size)


def _corpus_files(files: list[File], skipped: Callable[[str], None], named_suffix: str) -> list[File]:
    passed_over = {*_UNREADABLE, *_SETTINGS} - ({named_suffix} & set(_SETTINGS))
    kept, saved = [], {file.path.parent for file in files if file.suffix == ".arrow"}
    saved |= {folder.parent for folder in saved}
    for file in files:
        if file.member and _HIDDEN.search(file.member):
            continue
        if file.is_archive:
            kept += _corpus_files(file.members(), skipped, named_suffix)
        elif file.path.parent in saved and _SAVED_DATASET.fullmatch(file.path.name):
            continue
        elif file.suffix[1:] in passed_over or _ABOUT.fullmatch(file.path.name):
            skipped(file.shown)
        else:
            kept.append(file)
    return kept


def _is_run(folder: Location) -> bool:
    return folder.is_folder() and (folder / "run.json").is_file()
