"""Interval enclosures, against NumPy."""

import numpy as np
import pytest

from tilewright.program.ir.functions import FUNCTIONS, STANDARD
from tilewright.program.ir.terms import Read
from tilewright.verifier.counterexamples.intervals import Enclosures, Undefined, nearest


@pytest.mark.parametrize("name", STANDARD.values())
@pytest.mark.parametrize("x", [-2.5, 0.0, 0.375, 7.0])
def test_a_function_is_enclosed_exactly_where_numpy_has_a_value(name, x):
    function, enclose = FUNCTIONS[name], Enclosures({"x": np.asarray(x)}, lambda: None)
    with np.errstate(all="ignore"):
        wanted = function.numpy(np.asarray(x))
    if np.isfinite(wanted):
        assert nearest(enclose(function(Read("x", ())))) == pytest.approx(wanted, rel=1e-12)
    else:
        with pytest.raises(Undefined):
            enclose(function(Read("x", ())))
