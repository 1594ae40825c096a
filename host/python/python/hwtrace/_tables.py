"""The results of questions. Each is a table that any reader of Arrow takes."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._health import Announcer, Health

if TYPE_CHECKING:
    import pandas


class Column(NamedTuple):
    name: str
    unit: str | None
    """Such as `cycles`, `nanoseconds`, `bytes` or `percent`."""
    description: str


class Table:
    """Rows for `polars.DataFrame`, `pyarrow.table`, a DuckDB query or any other reader of Arrow.

    Addresses and counts are unsigned 64-bit integers, names are dictionaries, and an absent value
    is null. A table from `Capture.table` holds no rows: each read decodes them anew, and only a
    little ahead of the reader.
    """

    def __init__(self, make: Callable[[], _native.Table], health: Health | Announcer) -> None:
        """`health` is that of rows which are already decoded, or else who tells of each decode."""
        self._make = make
        self._health = health if isinstance(health, Health) else None
        self._announcer = health if isinstance(health, Announcer) else Announcer()

    @cached_property
    def _table(self) -> _native.Table:
        return self._make()

    @property
    def columns(self) -> list[Column]:
        return [Column(*column) for column in self._table.columns()]

    @property
    def health(self) -> Health:
        """What did not decode. If the table has not been read to its end, this decodes it."""
        if self._health is None:
            self._ended(self._table.health())
        assert self._health is not None
        return self._health

    def collect(self) -> "Table":
        """Decodes all the rows into memory, so that further reads cost nothing.

        A failure here raises hwtrace's own error, which a reader of Arrow would wrap in its own.
        """
        table, health = self._table.collect()
        self._ended(health)
        return Table(lambda: table, self.health)

    def to_pandas(self) -> "pandas.DataFrame":
        """The rows in pandas, which needs pyarrow too.

        Left to itself, pandas makes floats of a column with an absent value, and so rounds
        addresses. Here such a column stays whole.
        """
        import pandas
        import pyarrow

        nullable = {
            pyarrow.uint64(): pandas.UInt64Dtype(),
            pyarrow.int64(): pandas.Int64Dtype(),
            pyarrow.bool_(): pandas.BooleanDtype(),
        }
        return pyarrow.table(self.collect()).to_pandas(types_mapper=nullable.get)

    def __arrow_c_schema__(self) -> object:
        return self._table.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Arrow's protocol lets it ignore `requested_schema`, and the reader then casts."""
        return self._table.stream(self._ended)

    def __repr__(self) -> str:
        return f"<hwtrace.{type(self).__name__}: {', '.join(it.name for it in self.columns)}>"

    def _ended(self, health: Mapping[str, Any] | None) -> None:
        if health is not None:
            self._health = self._announcer.announce(health)


class Section(Table):
    """One of a summary's tables. A column with no value in any row has Arrow's null type."""

    def __init__(self, section: _native.Section, health: Health) -> None:
        super().__init__(section.table, health)
        self._section = section

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """The rows as plain values, for which no other package is needed."""
        return self._section.rows()

    @property
    def measures(self) -> list[str]:
        """The columns that were worked out for each row. The others are its keys."""
        return self._section.measures

    def __len__(self) -> int:
        return len(self._section)


class Summary(Section):
    """What a command found. As a table it is the main one, and it prints as the command does."""

    def __init__(self, summary: _native.Summary, health: Health) -> None:
        super().__init__(summary.main(), health)
        self._summary = summary

    @property
    def totals(self) -> dict[str, Any]:
        return self._summary.totals().rows()[0]

    @cached_property
    def sections(self) -> dict[str, Section]:
        """The other tables by title, and `Totals`. A title that comes again ends with a number."""
        found: dict[str, Section] = {}
        for title, section in [("Totals", self._summary.totals()), *self._summary.sections()]:
            name, uses = title, 1
            while name in found:
                uses += 1
                name = f"{title} {uses}"
            found[name] = Section(section, self.health)
        return found

    @property
    def notes(self) -> list[str]:
        """Findings, and what a reader of the tables should know."""
        return self._summary.notes

    def __str__(self) -> str:
        return self._summary.text()

    def __repr__(self) -> str:
        """The text, without the middle of a long one."""
        lines = str(self).splitlines()
        if len(lines) > 100:
            lines[80:-10] = [f"... and {len(lines) - 90:,} more lines, which print() shows"]
        return "\n".join(lines)
