"""The data source: its plan on the driver, and the read of one partition on an executor."""

import warnings
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from pyspark import Accumulator
from pyspark.sql.datasource import DataSource, DataSourceReader, Filter, InputPartition
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from .._capture import Capture
from .._errors import EmptyError, Error, InputError, LossWarning, UsageError
from .._health import Health
from .._tables import Table
from ._counts import count
from ._files import Partition, find_captures, partitions_of
from ._filters import admits_capture, condition
from ._problems import Problem
from ._request import COUNTS, Request
from ._schema import CAPTURE, conform, infer


class Source(DataSource):
    """Spark sends this and its reader with every task, so neither keeps the list of captures."""

    problems: ClassVar[Accumulator[Any]]

    @classmethod
    def name(cls) -> str:
        return "hwtrace"

    def schema(self) -> StructType:
        request = Request(self.options)
        return infer(request, find_captures(request.patterns))

    def reader(self, schema: StructType) -> DataSourceReader:
        request = Request(self.options)
        reader = PushingReader if request.pushes_filters else Reader
        return reader(request, to_arrow_schema(schema), self.problems)


class Reader(DataSourceReader):
    def __init__(self, request: Request, schema: pa.Schema, problems: Accumulator[Any]) -> None:
        self._request, self._schema, self._problems = request, schema, problems
        self._filters: list[Filter] = []

    def partitions(self) -> list[InputPartition]:
        """Only a table is cut. A summary's means and percentiles would not add up."""
        max_bytes = self._request.max_bytes if self._request.summary is None else None
        return [
            partition
            for path in find_captures(self._request.patterns)
            if all(admits_capture(test, path) for test in self._filters)
            for partition in partitions_of(path, max_bytes)
        ]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        # Where there is no partition, Spark makes one up.
        if isinstance(partition, Partition):
            # Losses go to the driver instead.
            with warnings.catch_warnings(action="ignore", category=LossWarning):
                for batch in self._checked_batches(partition):
                    yield conform(batch, partition.path, self._schema)

    def _checked_batches(self, partition: Partition) -> Iterator[pa.RecordBatch]:
        """The rows as far as they can be read. All that keeps them from the whole is reported."""
        path = partition.path
        try:
            health = yield from self._batches(partition)
        except (Error, OSError) as error:
            if isinstance(error, EmptyError):
                self._report(Problem(path, "empty", str(error)))
            elif self._may_skip(path, error):
                self._report(Problem(path, "skipped", str(error)))
            else:
                error.add_note(f"It was met in {path}.")
                raise
            if self._request.summary == COUNTS:
                yield _counts_row(None)
            return
        notes = "\n".join(health.notes)
        if health.damaged and not self._request.ignores("ignoreCorruptFiles"):
            raise InputError(f"{path} is damaged; ignoreCorruptFiles reads what is left: {notes}")
        if health.decoded != 100:
            self._report(Problem(path, "damaged" if health.damaged else "losses", notes))
        else:
            self._report(*(Problem("", "note", note) for note in health.notes))

    def _may_skip(self, path: str, error: Exception) -> bool:
        """A wrong option, a missing `symfs` or a lack of rights is not the capture's fault."""
        if isinstance(error, FileNotFoundError):
            return not Path(path).exists() and self._request.ignores("ignoreMissingFiles")
        is_corrupt = not isinstance(error, UsageError | PermissionError)
        return is_corrupt and self._request.ignores("ignoreCorruptFiles")

    def _report(self, *problems: Problem) -> None:
        self._problems.add(set(problems))

    def _batches(self, partition: Partition) -> Generator[pa.RecordBatch, None, Health]:
        if self._request.summary == COUNTS:
            counts, health = count(partition.path, self._request.with_jobs())
            yield _counts_row(counts)
            return health
        if self._request.summary is None:
            table = self._table(*self._request.open(partition.path), partition.part)
        else:
            table = self._request.summarise(partition.path)
        with pa.RecordBatchReader.from_stream(table) as batches:
            yield from batches
        return table.health

    def _table(self, capture: Capture, keywords: dict[str, Any], part: tuple[int, int]) -> Table:
        """Only the schema's columns are decoded."""
        columns = [name for name in self._schema.names if name != CAPTURE]
        keywords = {"columns": columns} | keywords | {"part": part}
        table = self._request.table(capture, keywords)
        conditions = [it for test in self._filters if (it := condition(test, pa.schema(table)))]
        # A config may have a `where` of its own, which this one would replace.
        if not conditions or "config" in self._request.keywords:
            return table
        conditions += [f"({keywords['where']})"] if keywords.get("where") else []
        try:
            return self._request.table(capture, keywords | {"where": " && ".join(conditions)})
        except UsageError:
            # The query has a name that the column cannot hold, which in SQL is no mistake.
            return table


class PushingReader(Reader):
    """A reader that applies the query's filters too.

    It is not the default, because Spark keeps one reader for a loaded DataFrame. Whichever filters
    were pushed last then apply to every use of it, and rows would go missing.
    """

    def pushFilters(self, filters: list[Filter]) -> Iterable[Filter]:
        self._filters = filters
        return filters


def _counts_row(counts: bytes | None) -> pa.RecordBatch:
    return pa.record_batch({COUNTS: pa.array([counts], pa.binary())})
