"""Finds the captures that a read names, and cuts the large ones into partitions."""

import errno
import glob
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql.datasource import InputPartition

from .._errors import UsageError

# Each part of such a capture would have to decompress all of it.
_COMPRESSED = (".gz", ".tgz", ".xz", ".zst")


@dataclass
class Partition(InputPartition):
    path: str
    part: tuple[int, int] = (0, 1)


def find_captures(patterns: Iterable[str]) -> list[str]:
    """The absolute paths of the captures, in order of name."""
    return sorted({str(path.absolute()) for pattern in patterns for path in _expand(pattern)})


def _expand(pattern: str) -> list[Path]:
    pattern = pattern.removeprefix("file://").removeprefix("file:")
    if "://" in pattern:
        raise UsageError(f"{pattern} is a URL; mount its store on the driver and each executor")
    matches = [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    found = [capture for match in matches for capture in _captures_at(Path(match))]
    if not found:
        raise FileNotFoundError(errno.ENOENT, f"no capture matches {pattern}")
    return found


def _captures_at(path: Path) -> list[Path]:
    """A capture itself, or those in a folder of them."""
    if not path.is_dir() or _trace_file(path).is_file() or (path / "snapshot.ini").is_file():
        return [path]
    # As in Spark's own formats, a name such as _SUCCESS is not an input.
    return [entry for entry in path.iterdir() if not entry.name.startswith((".", "_"))]


def _trace_file(capture: Path) -> Path:
    """A folder from `perf record --kcore` or `hwtrace archive` has its trace in `data`."""
    return capture / "data" if capture.is_dir() else capture


def partitions_of(path: str, max_bytes: int | None) -> list[Partition]:
    """It reads no capture, so that planning a fleet takes one `stat` for each."""
    try:
        size = _trace_file(Path(path)).stat().st_size
    except OSError:
        # The executor meets the same error, and knows whether to ignore it.
        size = 0
    count = 1
    if max_bytes is not None and not path.endswith(_COMPRESSED):
        count = max(1, math.ceil(size / max_bytes))
    return [Partition(path, (index, count)) for index in range(count)]
