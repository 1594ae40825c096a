"""Reads many captures with Spark.

    problems = hwtrace.spark.register(spark)
    records = spark.read.format("hwtrace").option("table", "records").load("captures/*.data")

Options are the keywords of `hwtrace.open` and of the question, and these:

    summary             report, info, mem, c2c, calls, annotate, backtrace, diff or counts
    section             one of that summary's other tables, such as Totals
    maxPartitionBytes   a larger capture's table is read in several partitions
    ignoreCorruptFiles  as for Spark's own formats, and so is ignoreMissingFiles
"""

from pyspark.sql import SparkSession

from ._counts import write_counts
from ._problems import Problem, Problems, accumulator_for
from ._source import Source

__all__ = ["Problem", "Problems", "register", "write_counts"]


def register(spark: SparkSession) -> Problems:
    """Adds the format `hwtrace` to a session. Each executor needs this package and pyarrow.

    The result fills, as jobs run, with the captures that were skipped or that lost trace.
    """
    found = Problems()

    # A local class is pickled by value, which takes the accumulator to the executors.
    class SessionSource(Source):
        problems = accumulator_for(spark, found)

    spark.dataSource.register(SessionSource)
    return found
