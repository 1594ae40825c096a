"""Spark's filters as conditions of `where`.

Spark applies each filter again. So a condition may pass too many rows, but never too few.
"""

import pyarrow as pa
from pyspark.sql import datasource as ds

from ._schema import CAPTURE

_SIGN = 1 << 63
_OPERATORS = {
    ds.EqualTo: "==",
    ds.GreaterThan: ">",
    ds.GreaterThanOrEqual: ">=",
    ds.LessThan: "<",
    ds.LessThanOrEqual: "<=",
}


def admits_capture(test: ds.Filter, path: str) -> bool:
    """False if no row of this capture can pass."""
    match test:
        case _ if getattr(test, "attribute", None) != (CAPTURE,):
            return True
        case ds.EqualTo(value=str(value)):
            return path == value
        case ds.In(value=values):
            return path in values
        case ds.StringStartsWith(value=value):
            return path.startswith(value)
        case ds.StringEndsWith(value=value):
            return path.endswith(value)
        case ds.StringContains(value=value):
            return value in path
    return True


def condition(test: ds.Filter, schema: pa.Schema) -> str | None:
    """The condition for a table with this `schema`, or None if `where` cannot say it."""
    inner = test.child if isinstance(test, ds.Not) else test
    name = ".".join(getattr(inner, "attribute", ()))
    if name not in schema.names:
        return None
    kind = schema.field(name).type
    if pa.types.is_dictionary(kind):
        return _of_names(name, test)
    exact = _of_numbers(name, kind, inner)
    return f"!({exact})" if exact and inner is not test else exact


def _of_names(name: str, test: ds.Filter) -> str | None:
    """Some names match in any case, so a negation could drop too much."""
    match test:
        case ds.IsNotNull():
            return f"present({name})"
        case ds.EqualTo(value=value):
            values = [value]
        case ds.In(value=several):
            values = list(several)
        case _:
            return None
    # `where` has no way to escape a quote, and may read digits as a raw code.
    is_plain = (
        isinstance(it, str) and not it[:1].isdigit() and not {*it} & {*"\"'"} for it in values
    )
    quoted = ", ".join(f'"{value}"' for value in values)
    return f"{name} in ({quoted})" if values and all(is_plain) else None


def _of_numbers(name: str, kind: pa.DataType, test: ds.Filter) -> str | None:
    """Passes exactly the rows for which `test` is true."""
    match test:
        case ds.IsNotNull():
            return f"present({name})"
        case ds.IsNull():
            return f"!present({name})"
        case ds.In(value=values) if values and all(isinstance(it, int) for it in values):
            return f"{name} in ({', '.join(str(_cell(it, kind)) for it in values)})"
    operator, value = _OPERATORS.get(type(test)), getattr(test, "value", None)
    if operator is None or not isinstance(value, int):
        return None
    plain = f"{name} {operator} {_cell(value, kind)}"
    if operator == "==" or kind != pa.uint64():
        return plain
    # To Spark, the upper half of the unsigned numbers is negative, and so is below the lower half.
    is_above = operator.startswith(">")
    half = f"{name} < {_SIGN}" if is_above else f"{name} >= {_SIGN}"
    return f"({plain} {'&&' if is_above == (value >= 0) else '||'} {half})"


def _cell(value: int, kind: pa.DataType) -> int:
    return value % (2 * _SIGN) if kind == pa.uint64() else int(value)
