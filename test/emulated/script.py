"""Writes the input of kernel_driver.c: what a runtime would do with a plan that has no pools."""

import math
import struct

SET, CALL, SHOW = range(3)
BITS = {"f32": 32, "bf16": 16, "f16": 16, "ui8": 8, "ui4": 4, "ui1": 1, "i64": 64, "f64": 64}
ITEMS = {
    "sweep": ["element", "block"],
    "rows": ["row"],
    "columns": ["column"],
    "matrices": ["matrix"],
}
IDENTITIES = {"sum": 0, "max": -math.inf, "min": math.inf}
# A longer loop takes two calls, so that one begins in the middle of a row.
CUT = 768

Shape = tuple[int, int, int]


def encode(values: list[float], dtype: str) -> bytes:
    if dtype == "bf16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    code = {"f16": "e", "f32": "f", "f64": "d", "i64": "q"}[dtype]
    return struct.pack(f"<{len(values)}{code}", *values)


class Script:
    def __init__(self, plan: dict):
        self.plan, self.buffers = plan, plan["buffers"]
        self.parts = [encode([len(self.buffers)], "i64")]
        # The shape, name and size of each buffer in the output.
        self.shown: list[tuple[Shape, str, int]] = []

    def count_bytes(self, buffer: dict, units: int) -> int:
        if buffer["extent"] == "block":
            units = -(-units // self.plan["block"])
        return -(-units * buffer["slots"] * BITS[buffer["type"]] // 8)

    def measure(self, buffer: dict) -> int:
        matrices, rows, columns = self.shape
        units = {"matrix": matrices, "row": matrices * rows, "column": matrices * columns}
        units |= dict.fromkeys(ITEMS["sweep"], matrices * rows * columns)
        return self.count_bytes(buffer, units.get(buffer["extent"], 1))

    def set(self, index: int, contents: bytes) -> None:
        assert len(contents) == self.measure(self.buffers[index])
        self.parts += [encode([SET, index, len(contents)], "i64"), contents]

    def give(self, role: str, values: list[float]) -> None:
        """Fills the buffer with this role, if there is one."""
        for index, buffer in enumerate(self.buffers):
            if buffer["role"] == role:
                self.set(index, encode(values, buffer["type"]))

    def begin(self, shape: Shape) -> None:
        self.shape = shape
        for index, buffer in enumerate(self.buffers):
            self.set(index, bytes(self.measure(buffer)))
        self.give("facts", [*shape, 123456789, -987654321, 0])

    def call(self, number: int, kind: str) -> None:
        matrices, rows, columns = self.shape
        grid = {
            "sweep": self.shape,
            "rows": (1, matrices, rows),
            "columns": (1, matrices, columns),
            "matrices": (1, 1, matrices),
            "scalar": (1, 1, 1),
        }[kind]
        items = math.prod(grid)
        for first, end in [(0, items)] if items <= CUT else [(0, CUT), (CUT, items)]:
            offsets = [
                self.count_bytes(buffer, first) if buffer["extent"] in ITEMS.get(kind, []) else 0
                for buffer in self.buffers
            ]
            command = [CALL, number, end - first, first, *grid[1:], *offsets]
            self.parts.append(encode(command, "i64"))

    def step(self) -> None:
        for number, phase in enumerate(self.plan["phases"]):
            for index in phase["totals"]:
                total = self.buffers[index]
                identity = encode([IDENTITIES[total["combine"]]], total["type"])
                self.set(index, identity * (self.measure(total) // len(identity)))
            self.call(number, phase["kind"])
        for index, buffer in enumerate(self.buffers):
            if buffer["written"]:
                self.parts.append(encode([SHOW, index], "i64"))
                self.shown.append((self.shape, buffer["name"], self.measure(buffer)))

    def split(self, output: bytes) -> list[bytes]:
        """One piece of the driver's output for each of `shown`."""
        pieces, start = [], 0
        for _, _, size in self.shown:
            pieces.append(output[start : start + size])
            start += size
        assert 0 < start == len(output)
        return pieces
