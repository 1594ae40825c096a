"""The types of the keywords, and their values as the flags read them.

The flags define the keywords. A test checks that the names here are the same.
"""

import os
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]
Names: TypeAlias = str | Iterable[str]
"""Several names, or one string with commas between them."""
Ids: TypeAlias = int | str | Iterable[int | str]
Given: TypeAlias = dict[str, bool | str | list[str]]


class Options(TypedDict, total=False):
    """What to decode. Given to a question, each takes the place of what `open` was given."""

    pmu: str | None
    plugin: str | None
    plugin_option: Names | Mapping[str, str | int | bool] | None
    symfs: Path | None
    buildid_dir: Path | None
    vmlinux: Path | None
    kallsyms: Path | None
    itrace: str | bool | None
    inline: bool | None
    max_loss: float | str | None
    cpu: Ids | None
    pid: Ids | None
    tid: Ids | None
    comms: Names | None
    dsos: Names | None
    symbols: Names | None
    time: Names | None
    call: int | None
    where: str | None


class InputOptions(Options, total=False):
    plugin_dir: Paths | None
    no_builtin_plugins: bool | None
    config: Path | None
    jobs: int | None
    time_limit: float | str | None
    input_format: str | None
    elf: Paths | None


class OpenOptions(InputOptions, total=False):
    demo: bool | None


class MergeOptions(InputOptions, total=False):
    format: Literal["autofdo", "bolt", "clang", "counts", "gcc", "lcov", "llvm"] | None
    autofdo_base: Literal["file", "segment"] | None
    binary: Path | None
    context_sensitive: bool | None
    gcc_version: int | None


class TableOptions(Options, total=False):
    columns: Names | None


class GroupingOptions(Options, total=False):
    sort: Names | None
    children: bool | None
    table: str | None
    limit: int | None


class ReportOptions(GroupingOptions, total=False):
    call_graph: str | bool | None
    percent_limit: float | str | None
    time_quantum: str | int | None


class DiffOptions(GroupingOptions, total=False):
    old_symfs: Path | None
    fail_above: float | str | None


class InfoOptions(Options, total=False):
    fields: bool | None


class MemOptions(Options, total=False):
    sort: Names | None
    limit: int | None


class C2cOptions(Options, total=False):
    line_size: int | None
    limit: int | None
    sort: Literal["hits", "latency"] | None


class CallsOptions(Options, total=False):
    sort: Literal["total_instructions", "duration"] | None
    limit: int | None


class AnnotateOptions(Options, total=False):
    data_type: str | None
    sort: str | None
    source_dir: Paths | None


def given(keywords: Mapping[str, object], **more: object) -> Given:
    """The keywords that are not None, as switches and as the words of a command line."""
    every = dict(**keywords, **more)
    return {name: _value(value) for name, value in every.items() if value is not None}


def _value(value: object) -> bool | str | list[str]:
    if isinstance(value, bool):
        return value
    if isinstance(value, Mapping):
        return [f"{key}={_word(item)}" for key, item in value.items()]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_word(item) for item in value]
    return _word(value)


def _word(value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
