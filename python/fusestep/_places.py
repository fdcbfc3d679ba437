"""Where in the user's Python something was written."""

from __future__ import annotations

import itertools
import linecache
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from fusestep._errors import SpecError

_LIBRARIES = ("fusestep", "numpy", "torch")


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    column: int = 1

    @staticmethod
    def of(frame: FrameType) -> Place:
        column = None
        if sys.version_info >= (3, 11):
            positions = frame.f_code.co_positions()
            column = next(itertools.islice(positions, frame.f_lasti // 2, None))[2]
        return Place(frame.f_code.co_filename, frame.f_lineno, (column or 0) + 1)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).rstrip()

    def error(self, message: str) -> SpecError:
        """In the layout of the compiler's own."""
        quote = f"\n{self.text}\n{'^':>{self.column}}" if self.text else ""
        return SpecError(f"{self.file}:{self.line}:{self.column}: error: {message}{quote}")


def users_frames(until: FrameType | None = None) -> Iterator[FrameType]:
    """The calls in progress that are no library's, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame and frame is not until:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            yield frame
        frame = frame.f_back


def here() -> Place:
    return next(map(Place.of, users_frames()), Place("<unknown>", 1))
