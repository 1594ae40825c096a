"""Summaries, and the files that a capture writes."""

import doctest
import json
import re
import shutil
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pytest
from support import MANUAL, capture, program, truth

import hwtrace

pytestmark = pytest.mark.usefixtures("here")


def as_json(section: hwtrace.Section) -> list[dict[str, Any]]:
    """The rows, with addresses as the program's JSON has them."""
    addresses = {it.name for it in pa.schema(section) if b"format" in (it.metadata or {})}
    return [
        {name: hex(it) if name in addresses and it is not None else it for name, it in row.items()}
        for row in section.rows
    ]


@pytest.mark.parametrize(
    ("name", "words", "keywords"),
    [
        ("ete", "report --sort dso,symbol", {"sort": ["dso", "symbol"]}),
        ("ete", "report --children --inline --cpu 1", {"children": True, "inline": True, "cpu": 1}),
        ("ete", "report --itrace=i1000i", {"itrace": "i1000i"}),
        ("ete", "calls crc_byte --limit 3", {"symbol": "crc_byte", "limit": 3}),
        ("ete", "annotate crc_byte", {"symbol": "crc_byte"}),
        ("ete", "info", {}),
        ("spe", "report --sort ip --where total_lat>9", {"sort": "ip", "where": "total_lat>9"}),
        ("spe", "mem", {}),
        ("spe", "c2c --line-size 128", {"line_size": 128}),
        ("ete", "diff etm4.data", {"old": Path("etm4.data")}),
        ("ptt", "report", {}),
    ],
)
def test_a_summary_is_the_commands(name: str, words: str, keywords: dict[str, Any]) -> None:
    expected = json.loads(program(f"{words} -i {name}.data --symfs symfs --format json"))
    summary = getattr(capture(name), words.split()[0])(**keywords)
    assert as_json(summary) == expected["rows"]
    assert (summary.totals, summary.notes) == (expected["totals"], expected["notes"])
    assert pa.table(summary).to_pylist() == pl.DataFrame(summary).to_dicts() == summary.rows
    totals, *others = summary.sections.values()
    assert totals.rows == [summary.totals]
    assert [as_json(it) for it in others] == [it["rows"] for it in expected["sections"]]


def test_a_summary_prints_as_the_command_does() -> None:
    report = capture("ete").report(sort="symbol", limit=3)
    assert str(report) == program("report -i ete.data --symfs symfs --sort symbol --limit 3")
    long = capture("ete").report(sort="ip")
    assert len(repr(long).splitlines()) < 100 < len(str(long).splitlines())


def test_columns_have_units() -> None:
    def units(section: hwtrace.Section, *names: str) -> list[str | None]:
        return [{it.name: it.unit for it in section.columns}[name] for name in names]

    spe = capture("spe")
    report = spe.report(sort="total_lat")
    assert units(report, "total_lat", "l1d_miss_rate", "records") == ["cycles", "percent", None]
    for section in [report, report.sections["Totals"], spe.mem(), spe.c2c()]:
        assert units(section, "mean_latency") == ["cycles"]
    assert units(capture("ete").calls("crc_byte"), "duration") == ["nanoseconds"]


def test_a_backtrace_has_a_row_for_each_frame() -> None:
    [thread] = json.loads(program("backtrace --demo --format json --time ,1.0001"))["threads"]
    rows = hwtrace.open(demo=True).backtrace(time=",1.0001").rows
    found = [(row["tid"], row["symbol"], hex(row["ip"])) for row in rows]
    assert found == [(thread["tid"], it["symbol"], it["ip"]) for it in thread["frames"]]
    assert [row["frame"] for row in rows] == [*range(len(rows))]
    assert len(rows) > 2


def test_call_graphs_are_a_section() -> None:
    report = hwtrace.open(demo=True).report(sort="symbol", call_graph=True)
    callers = [row["symbol"] for row in report.sections["Call graph"].rows if row["row"] == 0]
    assert callers == ["crc_byte", "checksum", "sort_round", "main", "_start"]


def test_a_diff_says_when_the_total_grew_too_much() -> None:
    old, new = (truth(name)["instructions"] for name in ["etm4", "ete"])
    with pytest.raises(hwtrace.RegressionError, match=f"from {old} to {new}"):
        capture("ete").diff("etm4.data", fail_above=10)
    with pytest.raises(hwtrace.RegressionError, match=f"from {old} to {new}"):
        capture("ete").write("diff", "grew.json", old="etm4.data", fail_above=10)
    assert capture("etm4").diff("ete.data", fail_above=10).totals["delta"] == old - new


def test_write_and_merge_make_the_commands_files() -> None:
    health = capture("ete").write("profile", "ours.folded", format="folded", cpu=[0])
    expected = program("profile --format folded -i ete.data --symfs symfs --cpu 0")
    assert (Path("ours.folded").read_text(), health.decoded) == (expected, 100)
    hwtrace.merge(["ete.data", Path("etm4.data")], "ours.counts", symfs="symfs")
    program("profile ete.data etm4.data --symfs symfs -o theirs.counts")
    assert Path("ours.counts").read_bytes() == Path("theirs.counts").read_bytes()


def test_an_archive_opens_with_no_other_file() -> None:
    expected = capture("ete").report().rows
    capture("ete").archive("ete.tar")
    shutil.rmtree("symfs")
    assert hwtrace.open("ete.tar").report().rows == expected


def test_the_examples_give_what_they_say() -> None:
    assert doctest.testmod(hwtrace) == (0, 3)
    session = "\n".join(re.findall(r"```pycon\n(.*?)```", MANUAL, re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(session, {}, "python.md", None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples)
    assert (failed, tried > 5) == (0, True)
