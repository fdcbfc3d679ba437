"""The exceptions that stand for the C API's statuses, and help with their messages."""

import difflib
from collections.abc import Iterable


class SpecError(ValueError):
    """A spec cannot be read or compiled. The message gives its file, line and column."""

    __module__ = "fusestep"


_BY_STATUS: dict[int, type[Exception]] = {
    1: ValueError,
    2: NotImplementedError,
    3: SpecError,
    4: MemoryError,
    5: OSError,
}


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about `word`, which offers the nearest name if one is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.7)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


def from_status(status: int, message: bytes) -> Exception:
    return _BY_STATUS[status](message.decode(errors="replace"))
