"""Running a kernel on a user's arrays, which are checked first."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.hardware.execution import execute
from tilewright.program.dtypes import Array, DType
from tilewright.program.errors import InputError
from tilewright.program.graph import Program
from tilewright.program.operators import TensorType
from tilewright.server.job import Job
from tilewright.synthesis.winner import Winner


class Results(NamedTuple):
    arrays: list[Array]
    out_of_range: list[str]


def arguments(program: Program, given: Mapping[str, object]) -> list[Array]:
    """The program's arguments, in order."""
    if missing := [name for name in program.arguments if name not in given]:
        cause = f"no array is given for {', '.join(missing)} (found: {', '.join(given) or 'none'})"
        remedy = f"Give one for each argument of {program.name}({', '.join(program.arguments)})."
        raise InputError("bad_array", cause, remedy)
    pairs = zip(program.arguments, program.graph.inputs, strict=True)
    return [_argument(name, node.type, given[name]) for name, node in pairs]


def simulate(job: Job, winner: Winner, arrays: Sequence[Array]) -> Results:
    """NumPy has no bf16 of its own, so such a result comes as the float32 that equals it."""
    strays = set[str]()
    if preparation := winner.preparation:
        weights = [arrays[position] for position in preparation.weights]
        ready = execute(preparation.winner.kernel, job.target, weights)
        others = (array for n, array in enumerate(arrays) if n not in preparation.weights)
        arrays, strays = [*others, *ready.outputs], {*ready.out_of_range}
    execution = execute(winner.kernel, job.target, arrays)
    results = []
    for node, values in zip(job.program.graph.outputs, execution.outputs, strict=True):
        dtype = DType.F32 if node.dtype is DType.BF16 else node.dtype
        results.append(np.asarray(values).reshape(node.shape).astype(dtype.numpy))
    return Results(results, sorted(strays.union(execution.out_of_range)))


def range_warning(functions: Collection[str]) -> str:
    return (
        f"these inputs take {', '.join(functions)} outside the range in which the hardware is "
        "accurate, so a device may give other results; see the report's preconditions"
    )


def real_array(name: str, wanted: TensorType, given: object) -> Array:
    """What was given as an array of real numbers, of any shape."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError("bad_array", f"{name} is no array: {error}", f"Give {wanted}.") from None
    if array.dtype == np.dtype("V2") and wanted.dtype is DType.BF16:
        array = array.view(DType.BF16.numpy)  # what `np.savez` makes of bf16
    if array.dtype.kind not in "biuf" and array.dtype != DType.BF16.numpy:
        raise InputError("bad_array", f"{name} holds {array.dtype}", "Give it real numbers.")
    return array


def _argument(name: str, wanted: TensorType, given: object) -> Array:
    array = real_array(name, wanted, given)
    if array.shape != wanted.shape:
        cause = f"{name} has shape {list(array.shape)}, but the program takes {wanted}"
        raise InputError("bad_array", cause, "Reshape the array, or optimize for its sizes.")
    with np.errstate(all="ignore"):
        return array.astype(wanted.dtype.numpy).astype(np.float32)
