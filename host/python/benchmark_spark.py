"""Measures what each capture of a fleet costs in Spark, with links to one capture as the fleet.

It needs PySpark, pyarrow and Java. Each job runs on a few captures and on many. The difference
leaves out what a job costs to plan and to finish, which a fleet pays once.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

import hwtrace

CORES = 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--symfs", type=Path, required=True)
    parser.add_argument("--count", type=int, default=40, help="how many more captures make many")
    parser.add_argument("--column", help="also group the rows of the first table by this")
    options = parser.parse_args()

    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = SparkSession.builder.master(f"local[{CORES}]").config("spark.ui.enabled", False)
    with settings.getOrCreate() as spark, tempfile.TemporaryDirectory() as folder:
        hwtrace.spark.register(spark)
        links = [Path(folder, f"{number}.data") for number in range(CORES + options.count)]
        for link in links:
            link.symlink_to(options.capture.absolute())

        def read(count: int, **own: str) -> DataFrame:
            reader = spark.read.format("hwtrace").options(symfs=options.symfs, **own)
            return reader.load([str(link) for link in links[:count]])

        def report(count: int) -> None:
            read(count, summary="report", sort="symbol").groupBy("symbol").sum().collect()

        def counts(count: int) -> None:
            hwtrace.spark.write_counts(read(count, summary="counts"), Path(folder, "sum.counts"))

        def table(count: int) -> None:
            read(count, columns=options.column).groupBy(options.column).count().collect()

        print("| Job | Seconds for a few | Core-seconds for each more |\n|---|--:|--:|")
        for job in [report, counts, table] if options.column else [report, counts]:
            # The first run starts the workers.
            _, few, many = (seconds(job, count) for count in [CORES, CORES, len(links)])
            print(f"| {job.__name__} | {few:.2f} | {(many - few) * CORES / options.count:.3f} |")


def seconds(job: Callable[[int], None], count: int) -> float:
    started = time.perf_counter()
    job(count)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
