"""The counts of captures, and their sum.

Counts are the bytes of a counts file. None stands for a capture that gave none, and makes the sum
say that it has gaps.
"""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa
from pyspark.sql import DataFrame

from .. import _keywords, _native
from .._capture import merge
from .._errors import EmptyError
from .._health import Health
from ._request import COUNTS
from ._schema import CAPTURE


def count(path: str, keywords: dict[str, Any]) -> tuple[bytes, Health]:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "one.counts")
        health = merge(path, output, **keywords)
        return output.read_bytes(), health


def write_counts(
    counts: DataFrame,
    output: _keywords.Path,
    *,
    partitions: int = 32,
    **keywords: Unpack[_keywords.MergeOptions],
) -> Health:
    """Adds up the rows of a read with `summary=counts`, and writes the sum on the driver.

    The file is the one that `hwtrace.merge` would make of the same captures, and the keywords are
    that function's. The executors make `partitions` sums of the rows, and the driver adds those.
    """
    shares = counts.select(CAPTURE, COUNTS).repartition(partitions, CAPTURE)
    sums = shares.mapInArrow(_add_partition, f"{COUNTS} binary").collect()
    with tempfile.TemporaryDirectory() as folder:
        files, has_counts = _store((row[COUNTS] for row in sums), Path(folder))
        if not has_counts:
            raise EmptyError("none of the captures gave counts")
        return merge(_add(files, Path(folder)), output, **keywords)


def _add_partition(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with tempfile.TemporaryDirectory() as folder:
        each = (counts.as_py() for batch in batches for counts in batch[COUNTS])
        files, has_counts = _store(each, Path(folder))
        if files:
            total = _add(files, Path(folder)).read_bytes() if has_counts else None
            yield pa.record_batch({COUNTS: pa.array([total], pa.binary())})


def _store(each: Iterable[bytes | None], folder: Path) -> tuple[list[Path], bool]:
    """Writes a file for each, and says whether any has counts.

    The file for None is empty. A merge leaves it out, as it would have left out the capture.
    """
    files, has_counts = [], False
    for number, counts in enumerate(each):
        files.append(folder / f"{number}.counts")
        files[-1].write_bytes(counts or b"")
        has_counts |= counts is not None
    return files, has_counts


def _add(files: list[Path], folder: Path) -> Path:
    """It gives no warning, which would name temporary files. The sum records any gaps."""
    total = folder / "sum.counts"
    _native.merge(files, {"output": str(total), "jobs": "1"})
    return total
