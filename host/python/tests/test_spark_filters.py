"""Spark's filters as conditions, checked against the rows without starting Spark."""

import operator
import random
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest
from pyspark.sql import datasource as ds
from support import capture

from hwtrace.spark._filters import condition

TESTS = {
    ds.EqualTo: operator.eq,
    ds.GreaterThan: operator.gt,
    ds.GreaterThanOrEqual: operator.ge,
    ds.LessThan: operator.lt,
    ds.LessThanOrEqual: operator.le,
    ds.In: lambda cell, values: cell in values,
}


def as_in_spark(table: Any, name: str) -> list[Any]:
    """The values of a column that are not null."""
    column = pa.table(table)[name].drop_null()
    is_unsigned = column.type == pa.uint64()
    return (column.cast(pa.int64(), safe=False) if is_unsigned else column).to_pylist()


@pytest.mark.usefixtures("here")
def test_a_condition_passes_the_values_that_its_filter_does() -> None:
    # The demo is at 0x400000. Half of the program counters get the kernel's top bits.
    whole = Path("spe2.data").read_bytes()
    low, high = b"\x40\x00\x00\x00\x00\x80", b"\x40\x00\x00\x80\xff\xa0"
    Path("spe2.data").write_bytes(whole.replace(low, high, whole.count(low) // 2))
    opened, chance, pushed = capture("spe2"), random.Random(1), 0
    names = ["pc", "vaddr", "total_lat", "condition", "op", "data_source", "symbol", "level"]
    table = opened.table(columns=names).collect()
    assert min(as_in_spark(table, "pc")) < 0 < max(as_in_spark(table, "pc"))
    for _ in range(200):
        name, kind = chance.choice(names), chance.choice([*TESTS])
        cells = as_in_spark(table, name)
        values = chance.sample(cells, 2)
        value, negated = tuple(values) if kind is ds.In else values[0], chance.random() < 0.3
        test = kind((name,), value)
        if where := condition(ds.Not(test) if negated else test, pa.schema(table)):
            pushed += 1
            expected = [it for it in cells if TESTS[kind](it, value) != negated]
            assert as_in_spark(opened.table(columns=name, where=where), name) == expected, where
    assert pushed > 100


@pytest.mark.parametrize("value", ['say "hi"', "it's", "5", None])
def test_a_name_that_where_could_misread_is_left_to_spark(value: str | None) -> None:
    schema = pa.schema({"symbol": pa.dictionary(pa.int32(), pa.string())})
    assert condition(ds.In(("symbol",), ("main", value)), schema) is None
