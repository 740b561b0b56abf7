"""What all that load a model from the Hugging Face hub have in common."""

import hashlib
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from nlo_core.errors import NloError
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder

_ONE_AT_A_TIME = threading.RLock()  # transformers patches PyTorch while it loads a model, for all threads
_MISSING_ROW = re.compile(r"^([^|\n]*?) *\| [^|\n]*MISSING", re.MULTILINE)


def require_hub(user: str) -> None:
    try:
        with _ONE_AT_A_TIME:
            import sentence_transformers  # noqa: F401
            from transformers.utils import logging as library_logging
    except ImportError as error:
        raise NloError(
            f"{user} needs sentence-transformers. In a checkout of nlo, run `make install-all` or "
            '`pip install -e ".[hub]"`.'
        ) from error
    library_logging.disable_progress_bar()
    library_logging.set_verbosity_error()  # or it lists every weight of a head that is not used


@contextmanager
def loading(failure: str) -> Iterator[None]:
    """Turns any error into `failure` and its cause: the hub, transformers and safetensors each have their own."""
    try:
        with _ONE_AT_A_TIME:
            yield
    except NloError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise NloError(f"{failure} ({reason})") from error


@contextmanager
def missing_weights() -> Iterator[list[str]]:
    """Collect the names of the weights that are not in a model's files, and that transformers fills at random.

    sentence-transformers does not pass that list on, so it is read from the report that transformers logs.
    """
    names: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        names.extend(_MISSING_ROW.findall(record.getMessage()))
        return False

    logger = logging.getLogger("transformers.modeling_utils")
    with _ONE_AT_A_TIME:
        level = logger.level
        logger.setLevel(logging.WARNING)
        logger.addFilter(collect)
        try:
            yield names
        finally:
            logger.removeFilter(collect)
            logger.setLevel(level)


@contextmanager
def saving_to(folder: Location) -> Iterator[str]:
    """A local path for a library to save into, which is then copied to `folder`."""
    with scratch_folder() as scratch:
        yield scratch
        Location.parse(scratch).copy_folder_to(folder)


def use_fastest_attention(model: Any) -> None:
    """On a CPU, PyTorch's fused attention is slower on short sentences than plain products are."""
    if model.device.type == "cpu":
        model.set_attn_implementation("eager")


def hub_name_or_path(name: str) -> str:
    """A hub name as it is, or a folder's path with `~` expanded."""
    return folder.path if (folder := Location.parse(name)).is_folder() else name


def model_files(folder: Location) -> list[str]:
    """The files of a model's folder, without hidden ones such as a clone's `.git`."""
    return [file for file in folder.sizes() if not any(part.startswith(".") for part in file.split("/"))]


def folder_checksum(name: str) -> str | None:
    """A hash of a model's files. `None` if `name` is no folder, and so is taken for a hub name."""
    if not (folder := Location.parse(name)).is_folder():
        return None
    files = model_files(folder)
    sums = [_checksum(str(folder / file), (folder / file).stamp()) for file in files]
    return hashlib.sha256(repr([files, sums]).encode()).hexdigest()[:16]


@cache
def _checksum(file: str, stamp: tuple[int, str | None]) -> str:
    """The stamp only keys the cache: a sweep resolves its settings hundreds of times."""
    return Location.parse(file).sha256()
