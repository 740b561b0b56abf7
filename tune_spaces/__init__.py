"""Search spaces, and what a sweep remembers and ranks. A built-in space is a YAML file here, in users' own format."""

from importlib import resources

SPACES = tuple(
    sorted(
        file.name.removesuffix(".yaml") for file in resources.files(__name__).iterdir() if file.name.endswith(".yaml")
    )
)
"""The names of the built-in spaces. A user's file of the same name is given as a path, such as `./gan`."""
