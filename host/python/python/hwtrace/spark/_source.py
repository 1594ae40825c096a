"""The data source: its plan on the driver, and the read of one partition on an executor."""

import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from pyspark import Accumulator
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from .._errors import EmptyError, Error, InputError, LossWarning, UsageError
from .._health import Health
from ._counts import count
from ._files import Partition, find_captures, partitions_of
from ._problems import Problem
from ._request import COUNTS, Request
from ._schema import CAPTURE, conform, infer

_SEVERAL_PMUS = (
    "If the captures are of several PMUs, choose one with the option `pmu`, and skip the others "
    "with ignoreCorruptFiles."
)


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
        return Reader(Request(self.options), to_arrow_schema(schema), self.problems)


class Reader(DataSourceReader):
    """Filters come from the options, and it must not have `pushFilters`.

    Spark 4.3 keeps one reader for a loaded DataFrame. The filters that were pushed last would apply
    to every use of it, even within one query, and rows would go missing.
    """

    def __init__(self, request: Request, schema: pa.Schema, problems: Accumulator[Any]) -> None:
        self._request, self._schema, self._problems = request, schema, problems

    def partitions(self) -> list[InputPartition]:
        """Only a table is cut. A summary's means and percentiles would not add up."""
        max_bytes = self._request.max_bytes if self._request.summary is None else None
        paths = find_captures(self._request.patterns)
        return [partition for path in paths for partition in partitions_of(path, max_bytes)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        assert isinstance(partition, Partition)
        # Losses go to the driver instead.
        with warnings.catch_warnings(action="ignore", category=LossWarning):
            yield from self._checked_batches(partition)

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
                if isinstance(error, UsageError):
                    error.add_note(_SEVERAL_PMUS)
                raise
            if self._request.summary == COUNTS:
                yield self._counts_row(path, None)
            return
        notes = "\n".join(health.notes)
        if health.damaged and not self._request.ignores("ignoreCorruptFiles"):
            raise InputError(f"{path} is damaged; ignoreCorruptFiles reads what is left: {notes}")
        if health.decoded != 100:
            if (parts := partition.part[1]) > 1:
                part = partition.part[0] + 1
                notes = f"in part {part} of {parts}, as a share of the whole capture: {notes}"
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
            yield self._counts_row(partition.path, counts)
            return health
        if self._request.summary is None:
            columns = [name for name in self._schema.names if name != CAPTURE]
            table = self._request.table(partition.path, columns=columns, part=partition.part)
        else:
            table = self._request.summarise(partition.path)
        try:
            with pa.RecordBatchReader.from_stream(table) as batches:
                yield from (conform(it, partition.path, self._schema) for it in batches)
        except OSError:
            # A stream's error has lost its class, which says whether the capture is at fault.
            _ = table.health
            raise
        return table.health

    def _counts_row(self, path: str, counts: bytes | None) -> pa.RecordBatch:
        row = pa.record_batch({COUNTS: pa.array([counts], pa.binary())})
        return conform(row, path, self._schema)
