"""Decodes the hardware traces in Linux perf.data files: Arm CoreSight, Arm SPE and HiSilicon PTT.

>>> import hwtrace
>>> capture = hwtrace.open(demo=True)
>>> capture.report(sort="symbol").rows[0]
{'symbol': 'crc_byte', 'instructions': 110400, 'taken_branches': 19200}

Keywords are the flags of the `hwtrace` program, with `_` for `-`. Polars, DuckDB and pyarrow take
any result as it is. `hwtrace.spark` reads a fleet's captures with Spark.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from ._capture import Capture, merge, open
from ._errors import (
    EmptyError,
    Error,
    InputError,
    LossWarning,
    PluginError,
    RegressionError,
    UsageError,
)
from ._health import Health, Loss
from ._native import VERSION as __version__
from ._tables import Column, Section, Summary, Table

__all__ = [
    "Capture",
    "Column",
    "EmptyError",
    "Error",
    "Health",
    "InputError",
    "Loss",
    "LossWarning",
    "PluginError",
    "RegressionError",
    "Section",
    "Summary",
    "Table",
    "UsageError",
    "__version__",
    "merge",
    "open",
]

if TYPE_CHECKING:
    from . import spark as spark
else:

    def __getattr__(name: str) -> ModuleType:
        """Imports `hwtrace.spark` on first use, since only that needs PySpark."""
        if name == "spark":
            return importlib.import_module("hwtrace.spark")
        raise AttributeError(f"module 'hwtrace' has no attribute {name!r}")
