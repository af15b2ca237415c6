"""Runs a compute statement in NumPy, in float32: what its code must give, but for the order of
sums."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tilewright.hardware.ir.kernel import Access, Compute
from tilewright.program.interpreter.terms import Tensors, grid, index_values, sample
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.index import Index, strides_of
from tilewright.program.ir.operators.reductions import linear_states
from tilewright.program.ir.terms import Link, Reduction, Term


def run_compute(compute: Compute, data: Mapping[str, Array], known: Mapping[str, int]) -> None:
    """`data` has each buffer flat, and `known` the loop counters."""
    extents = {name: n for name, n in compute.extents.items() if name not in known}
    deciding = next((name for name in extents for n in extents.values() if name in n.free), None)
    if deciding:
        for value in range(extents[deciding].evaluate(known)):
            run_compute(compute, data, {**known, deciding: value})
        return
    shape = tuple(extent.evaluate(known) for extent in extents.values())
    at = {name: np.asarray(value) for name, value in known.items()}
    at |= dict(zip(extents, grid(shape), strict=True))
    values = np.broadcast_to(_values(compute, at, shape, _reader(compute, data)), shape)
    places = np.broadcast_to(index_values(compute.result.address, at), shape)
    data[compute.result.buffer.name][places] = compute.result.buffer.dtype.round(values)


def _reader(compute: Compute, data: Mapping[str, Array]) -> Tensors:
    buffers = {buffer.name: buffer for buffer in compute.sources}

    def read(name: str, index: tuple[Array, ...]) -> Array:
        strides = strides_of(Access(buffers[name], (Index(),) * len(index)).shape)
        places = sum(digit * stride for digit, stride in zip(index, strides, strict=True))
        return np.asarray(data[name].take(places, mode="clip"))  # padding reads outside

    return read


def _values(compute: Compute, at: dict[str, Array], shape: tuple[int, ...], read: Tensors) -> Array:
    scan = compute.value
    if not isinstance(scan, Reduction) or scan.stop.free.isdisjoint(compute.extents):
        return sample(scan, at, read, np.float32)

    def steps(term: Term) -> Array:
        along = at | {scan.variable: at[[*compute.extents][-1]]}
        return np.broadcast_to(sample(term, along, read, np.float32), shape)

    if isinstance(scan.body, Link):
        return linear_states(steps(scan.body.decay), steps(scan.body.drive), -1)
    return np.asarray(getattr(np, scan.function).accumulate(steps(scan.body), axis=-1))
