"""`tilewright.ops` works on real arrays."""

import mpmath
import numpy as np
import pytest

from tilewright import ops


@pytest.mark.parametrize(("given", "returned"), [("f4", "f4"), ("f8", "f8"), ("i4", "f8")])
def test_erf_agrees_with_mpmath(given, returned):
    values = np.array([[-3, -0.5], [0, 1.25]]).astype(given)
    wanted = [[float(mpmath.erf(value)) for value in row] for row in values.tolist()]
    assert ops.erf(values).dtype == returned
    np.testing.assert_allclose(ops.erf(values), wanted, rtol=1e-6)
