"""A read's options, as the question to ask of each capture."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyspark import TaskContext

from .. import _native
from .._capture import Capture, open
from .._errors import InputError, UsageError
from .._tables import Section, Summary, Table

COUNTS = "counts"
_SUMMARIES = ("annotate", "backtrace", "c2c", "calls", COUNTS, "diff", "info", "mem", "report")


class Request:
    def __init__(self, options: Mapping[str, str]) -> None:
        """`options` has keys in lower case, as Spark gives them."""
        rest = {name.replace("-", "_"): value for name, value in options.items()}
        self.patterns: list[str] = json.loads(rest.pop("paths", "[]"))
        self.patterns += [rest.pop("path")] if "path" in rest else []
        if not self.patterns:
            raise UsageError("name the captures, as in load('captures/*.data')")
        self.summary, self.section = rest.pop("summary", None), rest.pop("section", None)
        if self.summary not in (None, *_SUMMARIES):
            known = ", ".join(_SUMMARIES)
            raise UsageError(f"unknown summary `{self.summary}`; choose from {known}")
        if self.section and self.summary in (None, COUNTS):
            raise UsageError("`section` needs a `summary` that has tables, such as report")
        self.max_bytes = _bytes(rest.pop("maxpartitionbytes", "128m"))
        self._ignores = {
            it: _switch(rest, it) for it in ("ignoreCorruptFiles", "ignoreMissingFiles")
        }

        command = {None: "export", COUNTS: "profile"}.get(self.summary, self.summary)
        flags = _native.keywords("open") | _native.keywords(str(command))
        self.keywords = {name: _value(text, flags.get(name, False)) for name, text in rest.items()}

    def ignores(self, what: str) -> bool:
        """Whether an option, or else the session's setting of the same name, says to go on."""
        if (option := self._ignores[what]) is not None:
            return option
        task = TaskContext.get()
        setting = task and task.getLocalProperty(f"spark.sql.files.{what}")
        return str(setting).strip().lower() == "true"

    def with_jobs(self) -> dict[str, Any]:
        """The keywords. A task uses only the cores that Spark gave it."""
        task = TaskContext.get()
        return ({"jobs": max(1, int(task.cpus()))} if task else {}) | self.keywords

    def _open(self, path: str) -> tuple[Capture, dict[str, Any]]:
        """The capture, and the keywords that are left for its question."""
        keywords = self.with_jobs()
        only_to_open = _native.keywords("open").keys() - _native.keywords("question").keys()
        opening = {name: keywords.pop(name) for name in only_to_open & keywords.keys()}
        return open(path, **opening), keywords

    def table(self, path: str, **defaults: Any) -> Table:
        capture, keywords = self._open(path)
        return capture.table(keywords.pop("table", None), **defaults | keywords)

    def summarise(self, path: str) -> Section:
        capture, keywords = self._open(path)
        summary: Summary = getattr(capture, str(self.summary))(**keywords)
        if self.section is None:
            return summary
        if self.section not in summary.sections:
            known = ", ".join(summary.sections)
            raise InputError(f"{path} has no section `{self.section}`; choose from {known}")
        return summary.sections[self.section]


def _value(text: str, is_path: bool) -> str | list[str]:
    """Several values come as a JSON list. Executors work in other folders than the driver."""
    values: list[str] = json.loads(text) if text.startswith('["') else [text]
    values = [str(Path(value).absolute()) if is_path else value for value in values]
    return values if text.startswith('["') else values[0]


def _switch(options: dict[str, str], name: str) -> bool | None:
    text = options.pop(name.lower(), None)
    if text is not None and text.lower() not in ("true", "false"):
        raise UsageError(f"`{name}` takes true or false, not `{text}`")
    return None if text is None else text.lower() == "true"


def _bytes(text: str) -> int:
    """Reads a size as Spark writes them, such as 64m or 1gb."""
    size = re.fullmatch(r"([1-9]\d*)([kmgt]?)b?", text.lower())
    if not size:
        raise UsageError(f"`maxPartitionBytes` takes a size such as 64m, not `{text}`")
    return int(size[1]) << 10 * " kmgt".index(size[2] or " ")
