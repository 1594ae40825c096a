"""Keywords are the flags, and their types say so."""

import subprocess
import sys
import typing
from pathlib import Path
from typing import Any

import pytest
from support import capture, truth

import hwtrace
from hwtrace import _native

# For each function: where its keywords come from, and the flags that it has no use for.
FUNCTIONS = {
    hwtrace.open: (["open"], []),
    hwtrace.merge: (["open", "profile"], ["demo", "weight"]),
    hwtrace.Capture.table: (["question", "export"], ["table"]),
    hwtrace.Capture.report: (["question", "report"], []),
    hwtrace.Capture.info: (["question", "info"], []),
    hwtrace.Capture.mem: (["question", "mem"], []),
    hwtrace.Capture.c2c: (["question", "c2c"], []),
    hwtrace.Capture.calls: (["question", "calls"], []),
    hwtrace.Capture.annotate: (["question", "annotate"], ["all"]),
    hwtrace.Capture.backtrace: (["question", "backtrace"], []),
    hwtrace.Capture.diff: (["question", "diff"], ["weight"]),
}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_the_types_name_each_flag_and_nothing_else(function: Any) -> None:
    """After adding a flag, add its type to `_keywords.py`."""
    sources, unused = FUNCTIONS[function]
    flags = {name for source in sources for name in _native.keywords(source)} - {*unused}
    hints = typing.get_type_hints(function)
    [keywords] = typing.get_args(hints["keywords"])
    not_flags = {"keywords", "return", "path", "inputs", "output", "format", "name", "part"}
    assert {*hints, *keywords.__annotations__} - not_flags == flags


def test_the_native_stub_matches_the_module(tmp_path: Path) -> None:
    # The stub names no other package, and reading those would take most of the time.
    config = tmp_path / "mypy.ini"
    config.write_text("[mypy]\n[mypy-hwtrace.spark.*,hwtrace._tables]\nfollow_imports = skip")
    check = [sys.executable, "-m", "mypy.stubtest", "--mypy-config-file", config, "hwtrace._native"]
    subprocess.run(check, cwd=tmp_path, check=True)


def instructions(opened: hwtrace.Capture, **keywords: Any) -> int:
    return opened.report(**keywords).totals["instructions"]


@pytest.mark.usefixtures("here")
def test_a_question_replaces_a_filter_of_open_and_keeps_the_others() -> None:
    opened = capture("ete", cpu=0, symbols="crc_byte")
    on_each = [instructions(opened), instructions(opened, cpu=1)]
    assert sum(on_each) == 3 * 110400
    assert instructions(opened, cpu=None) == on_each[0] != on_each[1]
    for both in ["0-1", "0, 1", [0, 1], range(2), ("0-1",)]:
        assert instructions(opened, cpu=both) == sum(on_each)


@pytest.mark.usefixtures("here")
def test_a_config_lies_under_the_keywords() -> None:
    Path("job.toml").write_text('symfs = "symfs"\nsymbols = ["crc_byte"]')
    opened = hwtrace.open("ete.data", config="job.toml")
    assert instructions(opened) == 3 * 110400
    assert instructions(opened, symbols="*") == truth("ete")["instructions"]


def test_paths_hold_after_a_change_of_folder(here: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    opened, ran = capture("ete"), truth("ete")["instructions"]
    monkeypatch.chdir(here.parent)
    assert instructions(opened) == ran


@pytest.mark.usefixtures("here")
def test_a_plugins_options_can_be_a_dictionary() -> None:
    with pytest.raises(hwtrace.UsageError, match="did you mean `root_bus`"):
        capture("ptt", plugin_option={"hisi-ptt.rootbus": 1}).report()
    assert capture("ptt", plugin_option={"hisi-ptt.root_bus": 1}).report().totals["tlps"] == 3000


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"srot": "symbol"}, "unknown keyword `srot`; did you mean `sort`"),
        ({"sort": "symbl"}, "did you mean `symbol`"),
        ({"jobs": 1}, "give it to hwtrace.open"),
        ({"stdio": True}, "unknown keyword `stdio`"),
        ({"children": "yes"}, "`children` takes True or False"),
        ({"pid": True}, "`pid` takes a value"),
        ({"pid": -1}, "bad pid `-1`"),
        ({"pid": []}, "`pid` is empty"),
        ({"where": ["a", "b"]}, "`where` takes one value"),
        ({"children": True, "table": "calls"}, "--children cannot be used with --table"),
    ],
)
def test_a_wrong_keyword_is_named(keywords: dict[str, Any], message: str) -> None:
    with pytest.raises(hwtrace.UsageError, match=message):
        hwtrace.open(demo=True).report(**keywords)
