"""Errors, losses and interruptions."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from support import EXAMPLES, build_plugin, capture, cut_short, truth

import hwtrace

pytestmark = pytest.mark.usefixtures("here")


def test_each_kind_of_error_has_its_class_and_its_cause() -> None:
    with pytest.raises(FileNotFoundError, match=r"absent\.data"):
        hwtrace.open("absent.data")
    with pytest.raises(FileNotFoundError, match="symfs"):
        hwtrace.open("ete.data", symfs="absent")
    with pytest.raises(hwtrace.InputError, match=r"not a perf\.data"):
        hwtrace.open("ete.data.truth.json")
    with pytest.raises(hwtrace.InputError, match="needs an instruction trace"):
        capture("spe").calls()
    with pytest.raises(hwtrace.EmptyError, match="passes the filters"):
        capture("ete").report(pid=1)


def test_a_plugin_that_fails_is_named() -> None:
    folder = build_plugin('return fail(failure, (Hwtrace_Str)HWTRACE_STR("out of order"));')
    with pytest.raises(hwtrace.PluginError, match=r"acme.dma.*out of order"):
        hwtrace.open(EXAMPLES / "dma.data", plugin_dir=folder).report()


def test_a_table_is_checked_before_it_is_read() -> None:
    for keywords, message in [
        ({"name": "recrods"}, "did you mean `records`"),
        ({"columns": ["pcc"]}, "did you mean `pc`"),
        ({"where": "op == lod"}, "did you mean `load`"),
        ({"part": (2, 2)}, "no part 2 of 2"),
    ]:
        with pytest.raises(hwtrace.UsageError, match=message):
            capture("spe").table(**keywords)


def test_a_loss_warns_and_can_be_read() -> None:
    cut_short("ete", "cut.data")
    with pytest.warns(hwtrace.LossWarning, match="of unknown size") as caught:
        report = capture("cut").report()
    assert caught[0].filename == __file__
    assert (report.health.decoded, report.health.damaged) == (None, True)
    assert "damaged" in [loss.kind for loss in report.health.losses]
    assert 0 < report.totals["instructions"] < truth("ete")["instructions"]

    table = capture("cut").table()
    with pytest.warns(hwtrace.LossWarning):
        assert pl.DataFrame(table)["instructions"].sum() == report.totals["instructions"]
    assert table.health.losses == report.health.losses
    with pytest.warns(hwtrace.LossWarning):
        assert capture("cut").table().health.losses == report.health.losses
    with pytest.warns(hwtrace.LossWarning, match="left out"):
        hwtrace.merge(["ete.data", "ptt.data"], "sum.counts", symfs="symfs")


def test_a_sound_capture_has_no_loss() -> None:
    assert capture("ete").table().health == hwtrace.Health(100, (), False, ())


def test_missing_symbols_are_logged_once(caplog: pytest.LogCaptureFixture) -> None:
    opened = hwtrace.open("spe.data")
    assert opened.report().health.notes == opened.report().health.notes
    assert caplog.text.count("/demo has no symbols") == 1


def in_duckdb(rows: object) -> object:
    return duckdb.sql("from rows").fetchall()


@pytest.mark.parametrize("read", [pa.table, pl.DataFrame, in_duckdb])
def test_a_failure_in_a_stream_reaches_each_reader(read: Callable[[object], object]) -> None:
    cut_short("spe", "cut.data")
    with pytest.raises(Exception, match="max-loss 0 refuses"):
        read(capture("cut").table(columns="pc", max_loss=0))


def test_the_first_part_fails_if_nothing_decodes() -> None:
    for part in [(0, 1), (0, 3)]:
        with pytest.raises(hwtrace.InputError, match=r"could be decoded: /demo"):
            hwtrace.open("ete.data").table(part=part).collect()


def test_a_capture_that_was_overwritten_is_refused() -> None:
    opened = capture("ete")
    Path("ete.data").write_bytes(b"short")
    with pytest.raises(hwtrace.InputError, match="changed since it was opened"):
        opened.report()


def test_python_runs_while_a_decode_does() -> None:
    """With the GIL held, the decode would wait for ever for the pipe's reader."""
    os.mkfifo("pipe")
    lines = []
    reader = threading.Thread(target=lambda: lines.extend(Path("pipe").open()), daemon=True)  # noqa: SIM115
    reader.start()
    capture("spe").write("export", "pipe", format="csv")
    reader.join()
    assert len(lines) == 1 + truth("spe")["spe"]["records"]


@pytest.fixture
def no_thread_left() -> Iterator[None]:
    """Fails unless the decodes that a test starts all end."""
    yield
    for _ in range(500):
        if not decoding_threads():
            return
        time.sleep(0.01)
    pytest.fail("a decode goes on")


def decoding_threads() -> int:
    count = 0
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            count += (thread / "comm").read_text() == "hwtrace\n"
    return count


def interrupt_the_decode() -> None:
    """Sends Ctrl-C once a decode is on two threads."""

    def wait_and_send() -> None:
        while decoding_threads() < 2:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    # Python starts without this handler when it is run in the background.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=wait_and_send, daemon=True).start()


@pytest.mark.usefixtures("no_thread_left")
def test_ctrl_c_stops_a_decode_and_leaves_no_file(here: Path) -> None:
    opened, before = capture("long", jobs=2), sorted(here.iterdir())
    interrupt_the_decode()
    with pytest.raises(KeyboardInterrupt):
        opened.write("script", "lines.txt", itrace="i1i")
    assert sorted(here.iterdir()) == before
    assert opened.report(time="0%-1%").totals["instructions"] > 0


@pytest.mark.usefixtures("no_thread_left")
@pytest.mark.parametrize("read", [pa.table, pl.DataFrame, in_duckdb, hwtrace.Table.collect])
def test_ctrl_c_gets_through_a_reader(read: Callable[[object], object]) -> None:
    table = capture("long", jobs=2).table("calls")

    def read_and_skip_errors() -> None:
        try:
            read(table)
        except Exception:  # noqa: BLE001
            time.sleep(0)
        else:
            pytest.fail("the decode was not stopped")

    interrupt_the_decode()
    with pytest.raises(KeyboardInterrupt):
        read_and_skip_errors()


@pytest.mark.usefixtures("no_thread_left")
def test_a_stream_ends_with_its_reader() -> None:
    with pa.RecordBatchReader.from_stream(capture("long").table()) as reader:
        assert reader.read_next_batch().num_rows > 0
        assert decoding_threads() > 0


@pytest.mark.usefixtures("no_thread_left")
def test_a_time_limit_stops_a_decode() -> None:
    with pytest.raises(TimeoutError, match="time limit of 1s"):
        capture("long", time_limit=1).write("script", "/dev/null", itrace="i1ig")
