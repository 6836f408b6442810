"""The search for buffers that are small enough to fill."""

import numpy as np
import pytest

from leakmatrix.execution.capacities import extra_memory
from leakmatrix.store.curves import Curve

ITEM = 20_000


def buffer(capacity, gap):
    """It gains an item at every twentieth of 600 steps."""
    step = np.array([*range(0, 600, gap), 600], dtype=float)
    held = 5e6 + ITEM * np.minimum(np.ceil(step / 20), capacity)
    return Curve({"step": step, "malloc_bytes": held, "anon_bytes": held})


@pytest.mark.parametrize(("small", "large", "items"), [(67, 200, 0), (3, 9, 6)])
def test_only_a_buffer_that_filled_holds_less_than_a_larger_one(small, large, items):
    # The smaller one's last sample in the loop comes an item earlier.
    assert extra_memory(buffer(small, 34), buffer(large, 7)) == pytest.approx(items * ITEM, abs=ITEM / 4)
