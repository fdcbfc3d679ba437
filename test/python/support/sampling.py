"""Chooses among the cases of the sampled rules, since all of them would take many minutes.

The choice depends on names alone, so it is the same on every run and every worker.
"""

import hashlib
from collections import defaultdict

from support import devices

# A test of what all rules share runs for about one in so many of these.
RARITY = 8


def _rank(*names):
    return int.from_bytes(hashlib.blake2b(repr(names).encode(), digest_size=8).digest(), "big")


def _row_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    rows = (params.get("rule"), params.get("row"))
    return next((row for row in rows if getattr(row, "is_sampled", False)), None)


def _storage(item):
    params = item.callspec.params
    formats = params.get("fmt") or params.get("stored_rule") or "f32"
    return str(params.get("dtype", "f32")).replace("torch.float32", "f32"), formats


def _choose(row, cases):
    """One case for each of the row's two kernels: that for f32, and one for narrow storage."""
    narrow = [
        ("bf16", "dynamic8"),
        ("f16", "dynamic8"),
        ("f32", "dynamic8"),
        ("bf16", "bf16"),
        ("f16", "f16"),
    ]
    if row.class_name == "Prodigy":
        # It refuses f16 state.
        narrow.pop()
    narrow = narrow[_rank(row.class_name) % len(narrow)]
    wanted = [("f32", "f32"), narrow]
    if row.label:
        wanted = wanted[:1]
    if devices.UNDER_TEST == "standin":
        # It takes seconds to compile a kernel.
        wanted = [] if row.label else [narrow]
    fitting = ([case for case in cases if _storage(case) == storage] for storage in wanted)
    return [min(each, key=lambda case: _rank(case.name)) for each in fitting if each]


def sample(items):
    cases = defaultdict(list)
    for item in items:
        if row := _row_of(item):
            cases[item.function, str(row)].append(item)
    chosen = set()
    for (test, name), each in cases.items():
        if each[0].get_closest_marker("each_rule") or _rank(test.__name__, name) % RARITY == 0:
            chosen.update(_choose(_row_of(each[0]), each))
    return [item for item in items if item in chosen or not _row_of(item)]
