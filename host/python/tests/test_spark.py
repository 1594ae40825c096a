"""A real Spark on loopback, with two executor processes."""

import functools
import http.server
import os
import re
import shutil
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from support import DEMO, EXAMPLES, MANUAL, build_plugin, capture, cut_short, move_to_kernel, truth

import hwtrace
from hwtrace.spark import Problems

pytestmark = pytest.mark.usefixtures("here")
CORRUPT = "spark.sql.files.ignoreCorruptFiles"


@pytest.fixture(scope="module")
def debuginfod(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The folder that a mock debuginfod serves. It is empty until a test fills it."""
    folder = tmp_path_factory.mktemp("debuginfod")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        (folder / "url").write_text(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever).start()
        yield folder
        server.shutdown()


@pytest.fixture(scope="module")
def spark(debuginfod: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[SparkSession]:
    # The cluster writes its logs under its home, which should not be the installed package.
    home = tmp_path_factory.mktemp("spark")
    for name in ["bin", "jars", "python"]:
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    (home / "RELEASE").touch()
    quick_start = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": quick_start,
        "spark.executor.extraJavaOptions": quick_start,
        "spark.executorEnv.DEBUGINFOD_URLS": (debuginfod / "url").read_text(),
        "spark.executorEnv.DEBUGINFOD_CACHE_PATH": str(debuginfod / "cache"),
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.sql.python.filterPushdown.enabled": "true",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(home),
        "spark.task.maxFailures": "2",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings)
        with session.getOrCreate() as started:
            yield started


@pytest.fixture(autouse=True)
def problems(spark: SparkSession) -> Problems:
    spark.conf.unset(CORRUPT)
    return hwtrace.spark.register(spark)


def load(spark: SparkSession, *names: str, **options: Any) -> DataFrame:
    """Spark plans in the folder that it started in, so the paths are absolute."""
    reader = spark.read.format("hwtrace").options(**{"symfs": Path("symfs").absolute(), **options})
    return reader.load([str(Path(name).absolute()) for name in names])


def kinds(problems: Problems) -> list[tuple[str, str]]:
    return sorted((Path(it.capture).stem, it.kind) for it in problems if it.kind != "note")


def test_a_table_has_the_rows_of_each_capture(spark: SparkSession) -> None:
    frame = load(spark, "spe*.data", table="records", maxPartitionBytes="300k")
    sizes = [Path(name).stat().st_size for name in ["spe.data", "spe2.data"]]
    assert frame.rdd.getNumPartitions() == sum(-(-size // (300 << 10)) for size in sizes) > 3
    assert frame.schema["total_lat"].metadata["unit"] == "cycles"
    rows = frame.toArrow()
    expected = pa.concat_tables(pa.table(capture(it).table()) for it in ["spe", "spe2"])
    assert rows.drop_columns("capture").to_pydict() == expected.to_pydict()
    counts = Counter(Path(it).stem for it in rows["capture"].to_pylist())
    assert counts == {it: truth(it)["spe"]["records"] for it in ["spe", "spe2"]}


def test_the_decoder_applies_the_filters_of_the_options(spark: SparkSession) -> None:
    options = {
        "table": "branches",
        "columns": "to",
        "where": "kind == call && to_symbol == crc_byte",
    }
    frame = load(spark, "ete.data", **options)
    assert (frame.columns, len(frame.collect())) == (["capture", "to"], 3 * 2400)
    scan = frame._jdf.queryExecution().executedPlan().collectLeaves().head()
    assert scan.metrics().apply("numOutputRows").value() == 3 * 2400


def test_one_use_of_a_frame_does_not_filter_another(spark: SparkSession) -> None:
    frame = load(spark, "spe2.data", columns="op")
    ops = Counter(pa.table(capture("spe2").table(columns="op"))["op"].to_pylist())
    uses = frame.where("op = 'load'").union(frame.where("op = 'store'")).union(frame)
    assert uses.count() == ops["load"] + ops["store"] + ops.total()


def test_a_kernel_address_keeps_its_bits(spark: SparkSession) -> None:
    move_to_kernel("spe2")
    found = [it for [it] in load(spark, "spe2.data", columns="pc").selectExpr("hex(pc)").collect()]
    expected = pa.table(capture("spe2").table(columns="pc"))["pc"].to_pylist()
    assert [int(it, 16) for it in found] == expected
    assert max(expected) > 1 << 63


def test_executors_load_plugins(spark: SparkSession) -> None:
    path, folder = EXAMPLES / "dma.data", build_plugin()
    expected = pa.table(hwtrace.open(path, plugin_dir=folder).table())
    found = load(spark, str(path), plugin_dir=folder).drop("capture").toArrow()
    assert found.to_pydict() == expected.to_pydict()


def test_a_schema_picks_the_columns(spark: SparkSession) -> None:
    reader = spark.read.format("hwtrace").schema("srcline string, instructions long")
    frame = reader.option("symfs", str(DEMO)).option("cpu", 0).load(str(DEMO / "demo.data"))
    report = hwtrace.open(demo=True).report(sort="srcline").rows
    found = dict(frame.groupBy("srcline").sum("instructions").collect())
    assert found == {row["srcline"]: row["instructions"] for row in report}


def test_a_summary_has_the_rows_of_each_capture(spark: SparkSession) -> None:
    frame = load(spark, "spe*.data", summary="report", sort="symbol,op", maxPartitionBytes="1k")
    expected = [
        {"capture": str(Path(f"{name}.data").absolute()), **row}
        for name in ["spe", "spe2"]
        for row in capture(name).report(sort="symbol,op").rows
    ]
    assert [row.asDict() for row in frame.collect()] == expected


def test_a_capture_that_filters_empty_is_not_bad(spark: SparkSession, problems: Problems) -> None:
    [row] = load(spark, "spe*.data", summary="report", section="Totals", cpu=1).collect()
    assert row.records == capture("spe").report(cpu=1).totals["records"]
    assert kinds(problems) == [("spe2", "empty")]


def test_a_bad_capture_fails_the_job_or_is_reported(
    spark: SparkSession, problems: Problems, caplog: pytest.LogCaptureFixture
) -> None:
    fleet = Path("fleet")
    fleet.mkdir()
    (fleet / "_SUCCESS").touch()
    (fleet / "a-junk.data").write_text("not a capture")
    cut_short("spe", fleet / "cut.data")
    shutil.copy("spe2.data", fleet / "good.data")
    with pytest.raises(PySparkException, match=r"a-junk\.data is not a perf\.data"):
        load(spark, "fleet/a-junk.data", "fleet/good.data", columns="pc").count()
    spark.conf.set(CORRUPT, "true")
    with pytest.raises(PySparkException, match=r"cut\.data is damaged"):
        load(spark, "fleet/cut.data", columns="pc", ignoreCorruptFiles=False).count()

    counts = load(spark, "fleet", columns="pc").groupBy("capture").count().collect()
    found = {Path(path).stem: count for path, count in counts}
    assert found.keys() == {"cut", "good"}
    assert found["good"] == truth("spe2")["spe"]["records"]
    assert 0 < found["cut"] < truth("spe")["spe"]["records"]
    assert kinds(problems) == [("a-junk", "skipped"), ("cut", "damaged")]
    assert "a-junk.data: skipped: " in caplog.text


def test_folders_that_a_glob_matches_may_hold_several_pmus(
    spark: SparkSession, problems: Problems
) -> None:
    for host, name in [("a", "ete"), ("b", "spe")]:
        Path("hosts", host).mkdir(parents=True)
        shutil.copy(f"{name}.data", Path("hosts", host))
    spark.conf.set(CORRUPT, "true")
    totals = load(spark, "hosts/*", summary="report").groupBy().sum("instructions").collect()
    assert totals[0][0] == truth("ete")["instructions"]
    assert kinds(problems) == [("spe", "skipped")]
    with pytest.raises(PySparkException, match="choose one with the option `pmu`"):
        load(spark, "hosts/*", table="calls").count()
    assert load(spark, "hosts/*", table="calls", pmu="cs_etm").count() > 0


def test_a_wrong_option_is_no_bad_capture(spark: SparkSession) -> None:
    spark.conf.set(CORRUPT, "true")
    with pytest.raises(PySparkException, match="did you mean `columns`"):
        load(spark, "spe.data", colums="pc")
    with pytest.raises(PySparkException, match="cannot read --symfs"):
        load(spark, "ete.data", summary="counts", symfs="/absent").count()
    # Only the decode finds this one.
    with pytest.raises(PySparkException, match=r"UsageError: .*call"):
        load(spark, "ete.data", call=1 << 60).count()


def test_a_capture_that_has_gone_is_missing(spark: SparkSession, problems: Problems) -> None:
    Path("spe3.data").symlink_to("absent")
    with pytest.raises(PySparkException, match=r"FileNotFoundError.*spe3\.data"):
        load(spark, "spe[23].data", columns="pc", ignoreCorruptFiles=True).count()
    frame = load(spark, "spe[23].data", columns="pc", ignoreMissingFiles=True)
    assert frame.count() == truth("spe2")["spe"]["records"]
    assert kinds(problems) == [("spe3", "skipped")]


def test_the_recipe_in_the_manual_works(
    spark: SparkSession, here: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    machine = here / "2027-01-02/one"
    machine.mkdir(parents=True)
    shutil.copy("ete.data", machine)
    (machine / "junk.data").write_text("not a capture")
    Path("symfs").rename("binaries")
    [recipe] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    ours = {"/fleet": str(here), "server": "demo", "handle_request": "partition", "1000000": "0"}
    with pytest.warns(hwtrace.LossWarning):
        exec(re.sub("|".join(ours), lambda it: ours[it[0]], recipe), {"spark": spark})  # noqa: S102
    printed = capsys.readouterr().out
    assert re.search(rf"crc_byte\| *{3 * 110400}\|", printed)
    assert "junk.data skipped" in printed
    assert "crc_byte:" in Path("demo.prof").read_text()
    assert pq.read_table("slow-calls").num_rows == 3 * 246


def test_counts_reduce_to_the_file_of_one_machine(spark: SparkSession) -> None:
    paths = ["ete.data", "etm4.data"]
    counts = load(spark, *paths, summary="counts")
    assert hwtrace.spark.write_counts(counts, "fleet.counts", partitions=2).decoded == 100
    hwtrace.merge(paths, "one.counts", symfs="symfs")
    assert Path("fleet.counts").read_bytes() == Path("one.counts").read_bytes()

    # These have two periods, and the last has no branches, so it is left out.
    paths = ["spe.data", "spe2.data", "ptt.data"]
    counts = load(spark, *paths, summary="counts", ignoreCorruptFiles=True)
    with pytest.warns(hwtrace.LossWarning):
        hwtrace.spark.write_counts(counts, "fleet.counts", partitions=3)
    with pytest.warns(hwtrace.LossWarning):
        hwtrace.merge(paths, "one.counts", symfs="symfs")
    assert Path("fleet.counts").read_bytes() == Path("one.counts").read_bytes()


def test_binaries_come_from_archives_and_debuginfod(spark: SparkSession, debuginfod: Path) -> None:
    capture("ete").archive("ete.tar")
    [row] = capture("etm4").report(sort="build_id").rows
    served = debuginfod / "buildid" / row["build_id"]
    served.mkdir(parents=True)
    shutil.copy(DEMO / "demo", served / "executable")
    shutil.rmtree("symfs")
    for name, path in [("ete", "ete.tar"), ("etm4", "etm4.data")]:
        assert not (debuginfod / "cache" / row["build_id"] / "executable").exists()
        reader = spark.read.format("hwtrace").schema("instructions long")
        frame = reader.options(summary="report", section="Totals").load(str(Path(path).absolute()))
        assert frame.collect()[0].instructions == truth(name)["instructions"]


def test_the_rows_are_exact_when_an_executor_is_killed(spark: SparkSession, here: Path) -> None:
    def die_once(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Kills its own executor in the middle of the third partition."""
        for batch in batches:
            yield batch
            if pyspark.TaskContext.get().partitionId() == 2 and not list(here.glob("*.pid")):
                # A worker's parent is Python's daemon, which the executor started.
                stat = Path(f"/proc/{os.getppid()}/stat").read_text()
                executor = int(stat.rsplit(")", 1)[1].split()[1])
                if "ExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_text():
                    (here / f"{executor}.pid").touch()
                    os.kill(executor, signal.SIGKILL)

    assert spark.sparkContext._jsc.sc().getExecutorIds().size() == 2
    frame = load(spark, "ete.data", table="branches", columns="from,to", maxPartitionBytes="32k")
    edges = frame.mapInArrow(die_once, frame.schema).groupBy("from", "to").count().collect()
    whole = pa.table(capture("ete").table("branches", columns="from,to"))
    expected = Counter(zip(*whole.to_pydict().values(), strict=True))
    assert {(source, target): count for source, target, count in edges} == expected
    [killed] = here.glob("*.pid")
    assert not Path("/proc", killed.stem).exists()
