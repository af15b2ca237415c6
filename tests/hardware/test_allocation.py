"""Where results lie in memory."""

import itertools

import numpy as np
import pytest

from tilewright.hardware.allocation import apart

LARGE = (512, 300), np.dtype(np.float32)


@pytest.mark.parametrize("places", [(16,), (4088, 8), (64, 2112), (0, 1024, 2048)])
def test_large_results_start_far_from_the_arguments_in_their_pages(places):
    raw = np.empty(1 << 20, np.uint8)
    arguments = [raw[(place - raw.ctypes.data) % 4096 :] for place in places]
    small, *results = apart([((3,), np.dtype(np.int8)), LARGE, LARGE], arguments)
    assert all(array.ctypes.data % 64 == 0 for array in (small, *results))
    assert [(array.shape, array.dtype) for array in results] == [LARGE, LARGE]
    for result, other in itertools.product(results, [*arguments, *results]):
        assert result is other or 256 <= (result.ctypes.data - other.ctypes.data) % 4096 <= 3840
