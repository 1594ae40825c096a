"""Emulated captures of the demo's program. They need `hwtrace-synth` and qemu-user."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import DEMO, ROOT

_TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
_RUN = f"--run {DEMO}/demo"
_RECIPES = {
    "ete": f"ete {_RUN} --copies 3 --cpus 2 --chunk-bytes 16384 --return-stack",
    "etm4": f"etm4 {_RUN} --copies 2 --cpus 2 --chunk-bytes 8192",
    "spe": f"spe {_RUN} --copies 3 --cpus 2 --chunk-bytes 32768",
    "spe2": f"spe {_RUN} --seed 2 --period 200",
    "ptt": "ptt --entries 3000 --wide",
    "long": f"ete {_RUN} --copies 60",
}


@pytest.fixture(scope="session")
def captures(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A folder with `NAME.data` for each recipe, the truth about each, and `symfs`."""
    folder = tmp_path_factory.mktemp("captures")
    for name, recipe in _RECIPES.items():
        command = [_TARGET / "debug/hwtrace-synth", *recipe.split(), "-o", f"{name}.data"]
        subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture
def here(captures: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Makes a copy of the captures the current folder."""
    shutil.copytree(captures, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    return tmp_path
