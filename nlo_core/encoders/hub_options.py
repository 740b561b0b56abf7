"""How a hub encoder is called. This file imports no torch, so that the command line can use it."""

from dataclasses import dataclass

from nlo_core.errors import NloError


@dataclass(frozen=True)
class HubOptions:
    """What the program that made some vectors may have told sentence-transformers."""

    prefix: str = ""
    """The library's `prompt`. It goes before each text exactly as it is, in place of the model's default prompt."""
    prompt_name: str | None = None
    """The name of one of the model's own prompts."""
    dimensions: int | None = None
    """The library's `truncate_dim`: how many of each vector's first numbers are kept."""
    trust_remote_code: bool = False
    """Whether Python code that comes with the model may run."""

    def __post_init__(self) -> None:
        if self.prefix and self.prompt_name:
            raise NloError("Give a prefix or the name of a prompt, and not both.")
        if self.dimensions is not None and self.dimensions < 1:
            raise NloError(f"--dimensions must be 1 or more; got {self.dimensions}.")


AS_PUBLISHED = HubOptions()
