"""Empty tensors, scalars, and sizes at the edges of a vector, a block and a chunk."""

import pytest

from support.checks import checked_training
from support.table import AUTOMAGIC4, EVERY_ELEMENTWISE
from support.tensors import DTYPES, weights

pytestmark = pytest.mark.standin


def around(*sizes):
    return [(size + offset,) for size in sizes for offset in (-1, 0, 1)]


LISTS = {
    "ends empty": [(1,), (0,)],
    "empties between": [(1,), (1,), (0,), (1,), (0,)],
    "only empty": [(0,), (3, 0, 2)],
    "no axes": [()],
    "vector widths": around(4, 8, 16, 32, 64),
    "blocks": around(256, 512, 4096),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shapes", LISTS.values(), ids=LISTS)
def test_every_element_is_updated(stored_rule, shapes, dtype):
    checked_training(stored_rule.build(weights(shapes, DTYPES[dtype])), stored_rule)


@pytest.mark.rules(EVERY_ELEMENTWISE)
def test_tensors_large_enough_to_be_shared_among_threads(stored_rule):
    checked_training(stored_rule.build(weights([(2**17 + 1,), (5,), (2**16 - 1,)])), stored_rule)


@pytest.mark.rules([*EVERY_ELEMENTWISE, AUTOMAGIC4])
def test_a_long_list_of_small_tensors(stored_rule):
    params = weights([(size % 11,) for size in range(150)])
    checked_training(stored_rule.build(params), stored_rule, steps=1)
