"""What a user may say about how a corpus is read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    columns: tuple[str, ...] = ()
    label_column: str | None = None
    given_column: str | None = None
    prose: bool = False
    encoding: str = "utf-8"
    split: str | None = None
    role: str | None = None
    keep_unlabelled: bool = False
    format: str | None = None
    """One of `formats.FORMATS`, in place of the one that the file's name and first lines suggest."""
    trace: bool = False
    """Whether each sentence carries its row's ids and labels, so that what is made of it can be traced back."""

    @property
    def label_in_table(self) -> str | None:
        """`None` also when labels come from the files' names."""
        return None if (self.label_column or "").startswith("@") else self.label_column

    def named_columns(self) -> list[str]:
        return [name for name in (*self.columns, self.label_in_table, self.given_column) if name]
