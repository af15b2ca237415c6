"""Operators that NumPy lacks. A program file may call them, and they work on real arrays too."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from tilewright.program.dtypes import Array
from tilewright.program.functions import FUNCTIONS

__all__ = ["erf"]


def erf(x: ArrayLike) -> Array:
    """The error function of each element. Floats keep their dtype; integers give float64."""
    array = np.asarray(x)
    values = FUNCTIONS["erf"].numpy(array.astype(np.float64))
    return values if array.dtype.kind in "biu" else values.astype(array.dtype)
