"""Running a plan on a user's arrays, which are checked first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.api.arrays import real_array
from tilewright.hardware.target import Target
from tilewright.program.dtypes import Array, DType
from tilewright.program.errors import InputError
from tilewright.program.model import Port
from tilewright.program.operators import TensorType
from tilewright.synthesis.plans.execution import Outcome, run_plan
from tilewright.synthesis.plans.plan import Plan

Signature = Sequence[tuple[Port, TensorType]]


def signature(plan: Plan) -> Signature:
    return [(port, plan.tensors[tensor]) for port, tensor in plan.inputs]


def model_arguments(wanted: Signature, given: Mapping[str, object]) -> list[Array]:
    names = [port.name for port, _ in wanted]
    if missing := [name for name in names if name not in given]:
        cause = f"no array is given for {', '.join(missing)} (found: {', '.join(given) or 'none'})"
        raise InputError("bad_array", cause, f"Give one for each of: {', '.join(names)}.")
    return [_argument(port, tensor, given[port.name]) for port, tensor in wanted]


def simulate_plan(plan: Plan, target: Target, arrays: Sequence[Array]) -> Outcome:
    """Results have the dtypes that the model declares, but bf16 comes as float32."""
    outcome, results = run_plan(plan, target, arrays), []
    for (port, _), array in zip(plan.outputs, outcome.arrays, strict=True):
        dtype = np.dtype(port.dtype)
        results.append(array.astype(np.float32 if dtype == DType.BF16.numpy else dtype, copy=False))
    return Outcome(results, outcome.out_of_range)


def _argument(port: Port, wanted: TensorType, given: object) -> Array:
    name, array = port.name, real_array(port.name, wanted, given)
    if array.shape != wanted.shape:
        cause = f"{name} has shape {list(array.shape)}, but the model takes {wanted}"
        raise InputError("bad_array", cause, "Reshape the array, or give its sizes with --dim.")
    with np.errstate(all="ignore"):
        return array.astype(port.dtype, copy=False).astype(wanted.dtype.numpy, copy=False)
