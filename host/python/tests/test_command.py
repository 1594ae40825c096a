"""The `hwtrace` command that the wheel installs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAM, cut_short, program

import hwtrace

pytestmark = pytest.mark.usefixtures("here")


def test_it_is_the_program() -> None:
    assert program("--version") == f"hwtrace {hwtrace.__version__}\n"
    cut_short("ete", "cut.data")
    for words, status in [("--sort", 2), ("-i absent", 1), ("-i cut.data --symfs symfs", 3)]:
        done = subprocess.run([PROGRAM, "report", *words.split()], check=False)
        assert done.returncode == status


def test_a_batch_knows_the_library_as_its_build() -> None:
    """An upgrade replaces the library and not Python, and must make the outputs stale."""
    output = '[[output]]\ncommand = "report"\npath = "out/{stem}.json"'
    Path("job.toml").write_text(f'input = "et*.data"\nsymfs = "symfs"\n{output}')
    program("batch job.toml")
    assert json.loads(Path("out/etm4.json").read_text())["totals"]["instructions"] > 0
    stamps = "".join(it.read_text() for it in Path("out/.hwtrace").iterdir())
    assert f"({Path(hwtrace._native.__file__).stat().st_size}, " in stamps


def test_the_package_needs_no_other() -> None:
    script = "import hwtrace, sys; hwtrace.open(demo=True).report().rows; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pyarrow", "polars", "pandas", "numpy", "pyspark"} & {*modules}
