"""The values of a linear recurrence, by NumPy."""

from __future__ import annotations

import numpy as np

from tilewright.program.dtypes import Array


def linear_states(decay: Array, drive: Array, axis: int, initial: Array | None = None) -> Array:
    """Every `state[t] = decay[t] * state[t - 1] + drive[t]`, a step at a time as a chip takes them.

    The arrays broadcast together. `initial` is 0, or has one element along the axis."""
    arrays = np.broadcast_arrays(
        decay, drive, np.zeros((), drive.dtype) if initial is None else initial
    )
    decay, drive, start = (np.moveaxis(array, axis, 0) for array in arrays)
    states = drive.astype(np.result_type(*arrays), order="C")
    for at in range(len(states)):
        states[at] += decay[at] * (states[at - 1] if at else start[0])
    return np.moveaxis(states, 0, axis)
