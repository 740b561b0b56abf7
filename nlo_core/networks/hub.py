"""What all that load a model from the Hugging Face hub have in common."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from nlo_core.errors import NloError
from nlo_core.storage.location import Location


def require_hub(user: str) -> None:
    try:
        import sentence_transformers  # noqa: F401
        from transformers.utils import logging
    except ImportError as error:
        raise NloError(
            f"{user} needs sentence-transformers. In a checkout of nlo, run `make install-all` or "
            '`pip install ".[hub]"`.'
        ) from error
    logging.disable_progress_bar()
    logging.set_verbosity_error()  # or it lists every weight of a head that is not used


@contextmanager
def loading(failure: str) -> Iterator[None]:
    """Turns any error into `failure` and its cause: the hub, transformers and safetensors each have their own."""
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise NloError(f"{failure} ({reason})") from error


@contextmanager
def saving_to(folder: Location) -> Iterator[str]:
    """A local path for a library to save into, which is then copied to `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        yield scratch
        Location.parse(scratch).copy_folder_to(folder)


def hub_name_or_path(name: str) -> str:
    """With `~` expanded, if it is a folder."""
    return folder.path if (folder := Location.parse(name)).is_folder() else name
