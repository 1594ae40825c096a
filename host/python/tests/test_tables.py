"""Streamed tables, and the libraries that read them."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import EXAMPLES, build_plugin, capture, move_to_kernel, program, truth

import hwtrace

pytestmark = pytest.mark.usefixtures("here")

TABLES = [
    ("ete", "ranges", "+time,symbol,tid"),
    ("ete", "branches", "+to_symbol,cpu"),
    ("etm4", "transfers", "+time,comm"),
    ("etm4", "branches", "+depth"),
    ("ete", "calls", "+pid"),
    ("spe", "records", "+srcline,level,data_symbol,data_type,data_field"),
    ("spe", "ldst", "+symbol"),
    ("ptt", "records", "+cpu"),
]


def plain(table: hwtrace.Table | pa.Table) -> pa.Table:
    """The rows, with names in place of dictionaries."""
    rows = pa.table(table)
    rows.validate(full=True)
    kinds = [pa.string() if pa.types.is_dictionary(it) else it for it in rows.schema.types]
    return rows.cast(pa.schema(zip(rows.schema.names, kinds, strict=True)))


@pytest.mark.parametrize(("name", "table", "columns"), TABLES)
def test_a_table_and_its_parts_have_what_export_writes(name: str, table: str, columns: str) -> None:
    program(f"export -i {name}.data --symfs symfs --table {table} --columns {columns} -o t.parquet")
    expected = plain(pq.read_table("t.parquet"))
    assert expected.num_rows > 1000
    assert plain(capture(name).table(table, columns=columns)).equals(expected)
    # The batches end within a byte of Arrow's bitmaps.
    odd = capture(name, jobs=3, batch_len=101)
    parts = [plain(odd.table(table, columns=columns, part=(it, 5))) for it in range(5)]
    assert pa.concat_tables(parts).equals(expected)
    needs_stacks = table == "calls" or "depth" in columns
    assert sum(part.num_rows > 0 for part in parts) == (1 if needs_stacks else 5)


def test_each_library_counts_what_ran() -> None:
    ranges, ran = capture("ete").table("ranges", columns="+symbol"), truth("ete")["instructions"]
    frame = pl.DataFrame(ranges)
    assert frame["instructions"].sum() == ran
    assert (frame.schema["start"], frame.schema["symbol"]) == (pl.UInt64, pl.Categorical)
    assert ranges.to_pandas()["instructions"].sum() == ran
    by_symbol = duckdb.sql("select symbol, sum(instructions) from ranges group by 1").fetchall()
    report = capture("ete").report(sort="symbol").rows
    assert dict(by_symbol) == {row["symbol"]: row["instructions"] for row in report}


def test_an_address_stays_whole_beside_absent_ones() -> None:
    move_to_kernel("spe2")
    rows = capture("spe2").table(columns="br_tgt")
    expected, in_pandas = pa.table(rows)["br_tgt"].to_pylist(), rows.to_pandas()["br_tgt"]
    present = [it for it in expected if it is not None]
    assert len(present) < len(expected)
    assert any(int(float(it)) != it for it in present)
    assert (in_pandas.dtype, in_pandas.dropna().tolist()) == ("UInt64", present)
    assert pl.DataFrame(rows)["br_tgt"].to_list() == expected
    assert duckdb.sql("from rows").fetchall() == [(it,) for it in expected]


def test_units_and_meanings_are_in_the_metadata() -> None:
    table = capture("spe").table(columns=["total_lat", "time", "latency_from", "pc", "symbol"])
    units = ["cycles", "nanoseconds", "cycles", None, None]
    assert [column.unit for column in table.columns] == units
    assert pa.schema(table).field("total_lat").metadata[b"unit"] == b"cycles"
    assert pa.table(table).schema.field("pc").metadata == {
        b"format": b"hex",
        b"description": b"The instruction's address",
    }


def test_where_picks_records_and_branches() -> None:
    every = pl.DataFrame(capture("spe").table(columns="op,total_lat,pc"))
    loads = capture("spe").table(columns=["pc"], where="op == load && total_lat > 12")
    expected = every.filter(pl.col("op") == "load", pl.col("total_lat") > 12)["pc"]
    assert pl.DataFrame(loads)["pc"].to_list() == expected.to_list() != []
    calls = capture("ete").table("branches", where="kind == call && to_symbol == crc_byte")
    assert pa.table(calls).num_rows == 3 * 2400


def test_a_filter_that_passes_nothing_gives_no_rows() -> None:
    for keywords in [{"where": "total_lat > 1000000"}, {"cpu": 99}]:
        frame = pl.DataFrame(capture("spe").table(columns=["pc", "op"], **keywords))
        assert (frame.height, frame.columns) == (0, ["pc", "op"])


def test_a_collected_table_needs_its_capture_no_more() -> None:
    table = capture("spe").table(columns="pc").collect()
    Path("spe.data").write_bytes(b"")
    assert pa.table(table).num_rows == pl.DataFrame(table).height == truth("spe")["spe"]["records"]


def test_threads_can_share_a_capture() -> None:
    opened = capture("ete")

    def count(cpu: int) -> int:
        return pl.DataFrame(opened.table(columns="instructions", cpu=cpu))["instructions"].sum()

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count, [0, 1, 0, 1]))
    assert counts[:2] == counts[2:]
    assert 0 < counts[0] == truth("ete")["instructions"] - counts[1]


def test_a_loaded_plugin_gives_its_table() -> None:
    with pytest.raises(hwtrace.InputError, match="no plugin decodes"):
        hwtrace.open(EXAMPLES / "dma.data").table()
    table = hwtrace.open(EXAMPLES / "dma.data", plugin_dir=build_plugin()).table()
    program(f"export -i {EXAMPLES}/dma.data --plugin-dir plugins -o t.parquet")
    assert plain(table).equals(plain(pq.read_table("t.parquet")))
