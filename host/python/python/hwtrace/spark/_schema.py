"""A read's columns in Spark's types, which has neither unsigned integers nor dictionaries."""

import pyarrow as pa
from pyspark.sql import types

from .._errors import Error, InputError
from ._request import COUNTS, Request

CAPTURE = "capture"

# How many captures may be tried for a schema, and how many summaries may be made for it.
_MOST_TRIED = 32
_MOST_SUMMARISED = 4
# The summaries whose measures are all numbers.
_NUMERIC = ("calls", "mem", "report")


def infer(request: Request, captures: list[str]) -> types.StructType:
    """The columns of the first capture that has any, with the column that names the capture.

    A summary's types come from its values, so it may take a few captures to learn them all.
    """
    named = types.StructField(CAPTURE, types.StringType(), False, {"comment": "The capture's path"})
    if request.summary == COUNTS:
        return types.StructType([named, types.StructField(COUNTS, types.BinaryType())])
    fields: dict[str, pa.Field] = {}
    numeric: list[str] = []
    errors: list[Exception] = []
    for tried, path in enumerate(captures[:_MOST_TRIED], 1):
        try:
            if request.summary is None:
                found = pa.schema(request.table(path))
            else:
                section = request.summarise(path)
                found = pa.schema(section)
                numeric = section.measures if request.summary in _NUMERIC else []
        except (Error, OSError) as error:
            errors.append(error)
            continue
        fields = fields or {field.name: field for field in found}
        fields |= {
            it.name: it for it in found if it.name in fields and _is_unknown(fields[it.name])
        }
        if not any(map(_is_unknown, fields.values())) or tried - len(errors) == _MOST_SUMMARISED:
            break
    if errors and not fields:
        if len(captures) > _MOST_TRIED:
            errors[0].add_note(
                f"None of the first {_MOST_TRIED} captures gave the columns. To read the others, "
                "name the columns with .schema(...)."
            )
        raise errors[0]
    return types.StructType([named, *(_field(it, it.name in numeric) for it in fields.values())])


def _is_unknown(field: pa.Field) -> bool:
    return bool(pa.types.is_null(field.type))


def _field(field: pa.Field, is_numeric: bool) -> types.StructField:
    """A column whose type is still unknown gets one that can hold whatever turns up."""
    kind: types.DataType = types.StringType()
    if pa.types.is_integer(field.type):
        kind = types.LongType()
    elif pa.types.is_boolean(field.type):
        kind = types.BooleanType()
    elif pa.types.is_floating(field.type) or (_is_unknown(field) and is_numeric):
        kind = types.DoubleType()
    metadata = {key.decode(): value.decode() for key, value in (field.metadata or {}).items()}
    if "description" in metadata:
        metadata["comment"] = metadata.pop("description")
    return types.StructField(field.name, kind, True, metadata)


def conform(batch: pa.RecordBatch, path: str, schema: pa.Schema) -> pa.RecordBatch:
    """A capture's rows with exactly the columns and types of `schema`."""

    def column(field: pa.Field) -> pa.Array:
        if field.name == CAPTURE:
            return pa.repeat(pa.scalar(path, field.type), batch.num_rows)
        if field.name not in batch.schema.names:
            raise InputError(f"{path} has no column `{field.name}`, which the read has")
        values = batch.column(field.name)
        # An address keeps its 64 bits, so one in the kernel is negative.
        if (values.type, field.type) == (pa.uint64(), pa.int64()):
            return values.view(field.type)
        return values.cast(field.type)

    return pa.RecordBatch.from_arrays([column(field) for field in schema], schema=schema)
