"""Measures the package against its goals, on one capture of SPE records.

It needs Polars and pyarrow. Each job runs in a process of its own, so that it starts with fresh
memory and its peak is its own.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import hwtrace

MOST_TIMES_THE_DECODE = 2
LEAST_TIMES_SPE_PARSER = 100
MOST_STREAMED_MIB = 200
RUNS = 5

Reader = Callable[[hwtrace.Table], object]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


def decode() -> Reader:
    """The decode alone: every column is filled, and no Arrow array is made."""
    return lambda table: table.health


def into_polars() -> Reader:
    import polars

    return polars.DataFrame


def into_pyarrow() -> Reader:
    import pyarrow

    return lambda table: pyarrow.table(table)


def streamed() -> Reader:
    import pyarrow

    return lambda table: sum(map(len, pyarrow.RecordBatchReader.from_stream(table)))


JOBS = {job.__name__: job for job in [decode, into_polars, into_pyarrow, streamed]}


def run_job(options: Any) -> Cost:
    """Times from `open` to the last row. Imports come before, as they do in a notebook."""
    read = JOBS[options.job]()
    started, cpu_before = time.perf_counter(), time.process_time()
    capture = hwtrace.open(options.capture, symfs=options.symfs)
    result = read(capture.table("records", columns=options.columns))
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    del result
    return Cost(seconds, cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def run_apart(job: str) -> Cost:
    done = subprocess.run(
        [sys.executable, *sys.argv, "--job", job], check=True, stdout=subprocess.PIPE
    )
    return Cost(*json.loads(done.stdout))


def run_spe_parser(command: str, capture: Path) -> Cost:
    """It decodes on all cores, and writes its three tables as Parquet."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        words = [*shlex.split(command), str(capture.absolute())]
        peer = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(peer.pid, 0)
        if status != 0:
            sys.exit(f"{command} failed")
        seconds = time.perf_counter() - started
    return Cost(seconds, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--symfs", type=Path)
    parser.add_argument("--columns", help="the columns to read, if not the usual ones")
    parser.add_argument("--spe-parser", metavar="COMMAND", help="Arm's tool, to compare with")
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(run_job(options)))
        return

    # The jobs take turns, so that a slow minute falls on them all.
    rounds = [{job: run_apart(job) for job in JOBS} for _ in range(RUNS)]
    costs = {job: min(each[job] for each in rounds) for job in JOBS}
    if options.spe_parser:
        costs["spe-parser"] = run_spe_parser(options.spe_parser, options.capture)
    print("| Job | Seconds | CPU seconds | Peak MiB |\n|---|--:|--:|--:|")
    for job, cost in costs.items():
        print(f"| {job} | {cost.seconds:.3f} | {cost.cpu_seconds:.3f} | {cost.peak_mib:.0f} |")

    polars = costs["into_polars"].seconds
    slower = polars / costs["decode"].seconds
    peak = max(each["streamed"].peak_mib for each in rounds)
    goals = {
        f"Polars takes {slower:.2f} times the decode": slower < MOST_TIMES_THE_DECODE,
        f"A stream peaks at {peak:.0f} MiB": peak <= MOST_STREAMED_MIB,
    }
    if options.spe_parser:
        faster = costs["spe-parser"].seconds / polars
        goals[f"Polars is {faster:.0f} times as fast as spe-parser"] = (
            faster >= LEAST_TIMES_SPE_PARSER
        )
    for figure, is_met in goals.items():
        print(f"{figure}: the goal is {'met' if is_met else 'MISSED'}")
    sys.exit(not all(goals.values()))


if __name__ == "__main__":
    main()
