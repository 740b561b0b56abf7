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

    @property
    def label_in_table(self) -> str | None:
        """`None` also when labels come from the files' names."""
        return None if (self.label_column or "").startswith("@") else self.label_column

    def named_columns(self) -> list[str]:
        return [name for name in (*self.columns, self.label_in_table, self.given_column) if name]
