"""The exceptions that stand for the C API's statuses."""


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


def from_status(status: int, message: bytes) -> Exception:
    return _BY_STATUS[status](message.decode(errors="replace"))
