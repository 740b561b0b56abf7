"""Search spaces, and what a sweep remembers and ranks. A built-in space is a YAML file here, in users' own format."""

from importlib import resources

RESERVED_SPACES = ("noise", "gan", "joint")
"""These names always mean the built-in space. A user's file wins over any other, as it did before that was added."""

_FILES = sorted(
    file.name.removesuffix(".yaml") for file in resources.files(__name__).iterdir() if file.name.endswith(".yaml")
)
SPACES = tuple(dict.fromkeys([*RESERVED_SPACES, *_FILES]))
