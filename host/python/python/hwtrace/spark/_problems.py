"""What went wrong with captures on the executors, brought back to the driver."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from pyspark import Accumulator, AccumulatorParam
from pyspark.sql import SparkSession

from .._health import logger

# How many problems of each kind the driver logs.
_LOGGED = 10


class Problem(NamedTuple):
    capture: str
    """Empty for a note, since most notes are the same for many captures."""
    kind: Literal["skipped", "damaged", "losses", "empty", "note"]
    message: str


class Problems:
    """The problems of all reads so far, once each however often a task ran.

    The first few of each kind are also logged on the driver, by the logger `hwtrace`.
    """

    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}
        self._counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Problem]:
        return iter(list(self._found))

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        return f"<hwtrace.spark.Problems: {dict(self._counts)}>"

    def clear(self) -> None:
        self._found.clear()
        self._counts.clear()

    def update(self, problems: Iterable[Problem]) -> None:
        for problem in problems:
            if problem in self._found:
                continue
            self._found[problem] = None
            self._counts[problem.kind] += 1
            if self._counts[problem.kind] <= _LOGGED:
                logger.warning("%s", _printable(": ".join(filter(None, problem))))
            elif self._counts[problem.kind] == _LOGGED + 1:
                logger.warning("hwtrace.spark.register's result has more: %s", problem.kind)


def _printable(text: str) -> str:
    """A fleet's file names must not drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)


class _Union(AccumulatorParam[Any]):
    """An executor gathers a set, and the driver adds each set to its `Problems`."""

    def zero(self, value: Any) -> set[Problem]:
        return set()

    def addInPlace(self, value1: set[Problem] | Problems, value2: set[Problem]) -> Any:
        value1.update(value2)
        return value1


def accumulator_for(spark: SparkSession, problems: Problems) -> Accumulator[Any]:
    return spark.sparkContext.accumulator(problems, _Union())
