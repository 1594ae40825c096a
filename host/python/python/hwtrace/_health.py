"""How much of a trace decoded, and how the user hears of the rest."""

import inspect
import logging
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ._errors import LossWarning

logger = logging.getLogger("hwtrace")


@dataclass(frozen=True)
class Loss:
    """All the places where trace was lost for one cause."""

    trace: str
    """The name of the trace's PMU."""
    kind: str
    """Such as `no_code` or `overflow`."""
    file: str | None
    """The binary at fault."""
    reason: str
    """The cause, and after a semicolon what to do about it."""
    count: int
    bytes: int
    percent: float | None
    """`bytes` as a share of the trace, or None for a gap of unknown size."""
    first_offset: int
    """Where the first of the places is in the capture's file."""


@dataclass(frozen=True)
class Health:
    """How a decode went. A result covers only the trace that decoded."""

    decoded: float | None
    """A percentage. It is 100 only if nothing was lost, and None if a loss has unknown size."""
    losses: tuple[Loss, ...]
    damaged: bool
    """Whether an input was cut short, damaged or left out."""
    notes: tuple[str, ...]
    """What the `hwtrace` program would print on stderr."""


class Announcer:
    """Tells the user how one capture's decodes went. A note that recurs is logged once."""

    def __init__(self) -> None:
        self._logged: set[str] = set()

    def announce(self, native: Mapping[str, Any]) -> Health:
        """Makes a `Health` of the native module's. It warns of losses, or else logs any notes."""
        losses = tuple(Loss(**loss) for loss in native["losses"])
        health = Health(native["decoded"], losses, native["damaged"], tuple(native["notes"]))
        if health.decoded == 100:
            self.log(health.notes)
        else:
            message = "\n".join(health.notes) or "some of the trace was lost"
            warnings.warn(message, LossWarning, stacklevel=_levels_in_package())
        return health

    def log(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self._logged:
                self._logged.add(note)
                logger.warning("%s", note)


def _levels_in_package() -> int:
    """The `stacklevel` at which a warning of this function's caller blames the user's own line."""
    frame, levels = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__package__") == "hwtrace":
        frame, levels = frame.f_back, levels + 1
    return levels
