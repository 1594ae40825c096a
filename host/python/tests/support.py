"""What several files of tests use."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import hwtrace

ROOT = Path(__file__).parents[3]
DEMO = ROOT / "host/demo"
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
