"""What several files of tests use."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import hwtrace

ROOT = Path(__file__).parents[3]
DEMO = ROOT / "host/demo"
EXAMPLES = ROOT / "plugins/examples"
MANUAL = (ROOT / "docs/python.md").read_text()
PROGRAM = Path(sys.executable).with_name("hwtrace")


def capture(name: str, **keywords: Any) -> hwtrace.Capture:
    return hwtrace.open(f"{name}.data", symfs="symfs", **keywords)


def truth(name: str) -> dict[str, Any]:
    return json.loads(Path(f"{name}.data.truth.json").read_text())


def program(words: str, *more: str) -> str:
    """What the `hwtrace` command prints."""
    command = [PROGRAM, *words.split(), *more]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def cut_short(name: str, copy: str | Path) -> None:
    whole = Path(f"{name}.data").read_bytes()
    Path(copy).write_bytes(whole[: len(whole) * 2 // 3])


def move_to_kernel(name: str) -> None:
    """Gives half of an SPE capture's code addresses top bits that a float would round."""
    path = Path(f"{name}.data")
    whole, low, high = path.read_bytes(), b"\x40\0\0\0\0\x80", b"\x40\0\0\x80\xff\xa0"
    path.write_bytes(whole.replace(low, high, whole.count(low) // 2))


def build_plugin(first_step: str = "") -> Path:
    """A folder with the example in C, whose decoder starts with this statement."""
    source, folder = (EXAMPLES / "c/acme_dma.c").read_text(), Path("plugins").absolute()
    start = "Hwtrace_Position at = unit->start;"
    assert start in source
    folder.mkdir()
    build = ["cc", "-shared", "-fPIC", "-I", ROOT / "plugin-api/include", "-xc", "-", "-o"]
    source = source.replace(start, start + first_step)
    subprocess.run([*build, folder / "libacme_dma.so"], input=source, text=True, check=True)
    return folder
