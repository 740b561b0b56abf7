"""Data sets on the Hugging Face hub. Their files are downloaded into its cache, and read from there."""

import re
from urllib.parse import unquote

from nlo_core.errors import NloError

NAMED = {
    "snli": "hf://datasets/stanfordnlp/snli/plain_text/train-*.parquet",
    "wmt15": "hf://datasets/wmt/wmt15/de-en/train-*.parquet",
}

_ADDRESS = re.compile(
    r"hf://(?:datasets/)?(?P<name>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:convert/\w+|pr/\d+)|[^/]+))?"  # the hub's own branches have slashes in their names
    r"(?:/(?P<path>.*?))?/?"
)


def download(address: str) -> tuple[str, str]:
    """The local folder of the data set, and the path or pattern that `address` names in it."""
    from huggingface_hub import snapshot_download

    if not (match := _ADDRESS.fullmatch(address)):
        raise NloError(f"{address} names no data set. Write hf://datasets/OWNER/NAME, and then a path if need be.")
    path, revision = match["path"] or "", match["revision"] and unquote(match["revision"])
    # The hub's `*` spans folders, so its `**/` would not match the top one.
    wanted = [pattern.replace("**/", "*") for pattern in (path, f"{path}/*")] if path else None
    try:
        folder = snapshot_download(match["name"], repo_type="dataset", revision=revision, allow_patterns=wanted)
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        reason = str(error).strip().partition("\n")[0]
        raise NloError(f"Cannot download {address}. Check its name, or name local files. ({reason})") from error
    return str(folder), path
