"""The check on a file that a command is asked to write, so that it never replaces what the command reads."""

from collections.abc import Iterable

from nlo_core.errors import NloError
from nlo_core.storage.location import Location


def check_output(file: Location, overwrite: bool, inputs: Iterable[Location]) -> None:
    """`inputs` are the files and folders that the command reads. Not even `--overwrite` replaces one of those."""
    if not file.exists():
        return
    if any(file.is_within(each) for each in inputs):
        raise NloError(f"--out {file} is one of this command's inputs, which would be lost. Name a new file.")
    if file.is_folder() or not overwrite:
        raise NloError(f"--out {file} exists. Name a new file{'' if file.is_folder() else ', or add --overwrite'}.")
