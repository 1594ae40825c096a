"""An open capture, and the questions that it answers."""

import os
from collections.abc import Iterable, Mapping
from typing import Unpack

from . import _keywords as kw
from . import _native
from ._health import Announcer, Health
from ._keywords import Path, given
from ._tables import Summary, Table


class Capture:
    """A capture from `hwtrace.open`. It answers any number of questions, from any thread.

    Each question decodes the trace again, on all cores. It takes its command's flags as keywords,
    which `hwtrace COMMAND --help` describes. A filter that it is given replaces the same filter of
    `open`.
    """

    def __init__(self, capture: _native.Capture, name: str) -> None:
        self._capture, self._name, self._announcer = capture, name, Announcer()

    def __repr__(self) -> str:
        return f"<hwtrace.Capture: {self._name!r}>"

    def table(
        self,
        name: str | None = None,
        *,
        part: tuple[int, int] = (0, 1),
        **keywords: Unpack[kw.TableOptions],
    ) -> Table:
        """A row for each range, branch, call or record, as `hwtrace export` gives them.

        `name` is `ranges`, `branches`, `transfers`, `calls`, or a plugin's table such as `records`.
        The default is the trace's first. `part=(i, n)` is part `i` of `n`, counted from 0; laid end
        to end, the parts are exactly the whole.

        This checks the keywords, and nothing is decoded until the table is read.
        """
        table = self._capture.table(part, given(keywords, table=name))
        return Table(lambda: table, self._announcer)

    def report(self, **keywords: Unpack[kw.ReportOptions]) -> Summary:
        """Where the instructions, latency or traffic went, grouped by the keys in `sort`."""
        return self._summary("report", keywords)

    def info(self, **keywords: Unpack[kw.InfoOptions]) -> Summary:
        """What the capture holds. With `fields=True`, it also lists each table's columns."""
        return self._summary("info", keywords)

    def mem(self, **keywords: Unpack[kw.MemOptions]) -> Summary:
        """What served the sampled loads and stores, and how long they took."""
        return self._summary("mem", keywords)

    def c2c(self, **keywords: Unpack[kw.C2cOptions]) -> Summary:
        """The cache lines that CPUs fight over, and whether the sharing is true or false."""
        return self._summary("c2c", keywords)

    def calls(self, symbol: str | None = None, **keywords: Unpack[kw.CallsOptions]) -> Summary:
        """A function's costliest calls, or with no `symbol` how often each function was called."""
        return self._summary("calls", keywords, symbol=symbol)

    def annotate(
        self, symbol: str | None = None, **keywords: Unpack[kw.AnnotateOptions]
    ) -> Summary:
        """A row for each instruction of a function, or for each field of a `data_type`."""
        return self._summary("annotate", keywords, symbol=symbol)

    def backtrace(self, **keywords: Unpack[kw.Options]) -> Summary:
        """Each thread's stack where its trace ends: a row for each frame, the innermost first."""
        return self._summary("backtrace", keywords)

    def diff(self, old: Path, **keywords: Unpack[kw.DiffOptions]) -> Summary:
        """What changed since the run in `old`, which is a capture or a counts file."""
        return self._summary("diff", keywords, old=old)

    def write(self, command: str, output: Path, **keywords: object) -> Health:
        """Writes what `hwtrace COMMAND -o OUTPUT` would, such as a flame graph or a timeline.

        The file appears whole or not at all.
        """
        health = self._capture.write(command, given(keywords, output=output))
        return self._announcer.announce(health)

    def archive(self, output: Path) -> None:
        """Writes `NAME.tar`, with the capture and the code that it needs to decode elsewhere."""
        self._announcer.log(self._capture.archive(output))

    def _summary(self, command: str, keywords: Mapping[str, object], **more: object) -> Summary:
        summary, health = self._capture.summary(command, given(keywords, **more))
        return Summary(summary, self._announcer.announce(health))


def open(path: Path | None = None, **keywords: Unpack[kw.OpenOptions]) -> Capture:
    """Opens a capture, by default `perf.data`. It reads the sideband, and decodes nothing yet.

    `symfs` is the folder with the traced binaries, if they ran on another machine. `plugin_dir`
    loads plugins and runs their code. `demo=True` opens the bundled capture of an emulated program.
    """
    name = "demo" if keywords.get("demo") else os.fspath(path or "perf.data")
    return Capture(_native.Capture(path, given(keywords)), name)


def merge(inputs: kw.Paths, output: Path, **keywords: Unpack[kw.MergeOptions]) -> Health:
    """Adds up captures and counts files into a compiler's profile, coverage or a counts file.

    It does what `hwtrace profile` does. `format` defaults to that of the output's extension. An
    input that cannot be used is left out, with a `LossWarning`.
    """
    paths: Iterable[Path] = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    return Announcer().announce(_native.merge(list(paths), given(keywords, output=output)))
