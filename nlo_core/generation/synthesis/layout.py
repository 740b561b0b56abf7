"""How a synthetic row is laid out, so that it can be appended to the user's own file."""

from dataclasses import dataclass
from typing import Any, Self

from nlo_core.corpus.reading.labels import TypedLabel
from nlo_core.corpus.survey import Survey


@dataclass(frozen=True)
class RowLayout:
    columns: dict[str, str]
    """The user's names for `text` and `label`, in the user's order."""
    labels: dict[str, TypedLabel]
    """Each of the model's labels as the user typed it. They all have one type, as a column of Parquet needs."""

    @classmethod
    def of(cls, survey: Survey) -> Self:
        roles = ["text", "label"] if survey.labelled else ["text"]
        columns = {
            role: survey.column_names.get(role, role) for role in [*survey.column_names, *roles] if role in roles
        }
        if len(set(columns.values())) < len(roles):
            columns = {role: role for role in roles}
        labels = {label: survey.typed_labels.get(label, label) for label in survey.labels}
        kinds = set(map(type, labels.values()))
        if len(kinds) > 1:
            common = float if kinds == {int, float} else str
            labels = {label: common(typed) for label, typed in labels.items()}
        return cls(columns, labels)

    def row(self, text: str, label: str | None) -> dict[str, Any]:
        cells = {"text": text, "label": self.labels.get(label or "")}
        return {name: cells[role] for role, name in self.columns.items()}

    @property
    def example(self) -> dict[str, Any]:
        return self.row("", next(iter(self.labels), None))
