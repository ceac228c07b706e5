"""A table of the report, as values that each format renders in its own way."""

from dataclasses import dataclass

from reap_ray.runs.statistics import Estimate

Value = str | int | float | Estimate | None


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    header: list[str]
    rows: list[list[Value]]
    note: str = ""
    number_format: str = ".2f"

    def text(self, value: Value) -> str:
        if isinstance(value, float | Estimate):
            return format(value, self.number_format)
        return "" if value is None else str(value)

    def text_rows(self) -> list[list[str]]:
        """The header, then the body."""
        return [self.header, *([self.text(value) for value in row] for row in self.rows)]

    def is_text_column(self, column: int) -> bool:
        return any(isinstance(row[column], str) for row in self.rows)
