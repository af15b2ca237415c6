"""Checks a user's arrays against what a program or a model takes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import EXTENSIONS, Array
from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Port, in_dtype
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.ranges import has_form
from tilewright.synthesis.plans.plan import Plan


class Signature:
    """Of a model, or of the program that `function` names."""

    def __init__(self, ports: Sequence[tuple[Port, TensorType]], function: str | None = None):
        self.ports, self.function = ports, function
        self.names = [port.name for port, _ in ports]
        self._ready = [(tensor.shape, port.numpy, tensor.dtype.numpy) for port, tensor in ports]

    @staticmethod
    def of_plan(plan: Plan, function: str | None = None) -> Signature:
        return Signature([(port, plan.tensors[tensor]) for port, tensor in plan.inputs], function)

    @staticmethod
    def of_program(program: Program) -> Signature:
        pairs = zip(program.arguments, program.graph.inputs, strict=True)
        return Signature([(Port(n, i.dtype.numpy_name), i.type) for n, i in pairs], program.name)

    def of_call(self, positional: Sequence[object], named: Mapping[str, object]) -> list[Array]:
        if not named and len(positional) == len(self.names):
            return [self.argument(position, given) for position, given in enumerate(positional)]
        return [*itertools.starmap(self.argument, enumerate(self.in_order(positional, named)))]

    def in_order(self, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
        given = dict(zip(self.names, positional, strict=False))
        self.check_names(named, given, len(positional) > len(given))
        return self._ordered(given | dict(named))

    def check_names(self, named: Collection[str], taken: Collection[str], surplus: bool) -> None:
        if surplus or not {*named} <= {*self.names} - {*taken}:
            raise InputError(
                "bad_array", f"the arguments do not fit {self}", "Give each of them once."
            )

    def arguments(self, given: Mapping[str, object]) -> list[Array]:
        """In order. Other names are passed over."""
        return [*itertools.starmap(self.argument, enumerate(self._ordered(given)))]

    def _ordered(self, given: Mapping[str, object]) -> list[object]:
        if missing := [name for name in self.names if name not in given]:
            found = ", ".join(given) or "none"
            cause = f"no array is given for {', '.join(missing)} (found: {found})"
            each = f" argument of {self}" if self.function else f" of: {', '.join(self.names)}"
            raise InputError("bad_array", cause, f"Give one for each{each}.")
        return [given[name] for name in self.names]

    def argument(self, position: int, given: object) -> Array:
        """In its stored dtype. It is `given` itself where that will do."""
        shape, declared, dtype = self._ready[position]
        if type(given) is np.ndarray and given.shape == shape and given.dtype == declared == dtype:
            return given
        port, wanted = self.ports[position]
        array = real_array(port.name, wanted, given)
        self.require_shape(position, array.shape)
        return in_dtype(array, port).astype(dtype, copy=False)

    def require_shape(self, position: int, shape: tuple[int, ...]) -> None:
        port, wanted = self.ports[position]
        if not has_form(shape, wanted.shape):
            taker = "program" if self.function else "model"
            cause = f"{port.name} has shape {list(shape)}, but the {taker} takes {wanted}"
            other = "optimize for its sizes" if self.function else "give its sizes with --dim"
            raise InputError("bad_array", cause, f"Reshape the array, or {other}.")

    def require_updatable(self, position: int, given: object) -> None:
        """A converted copy would be updated in its place."""
        name, dtype = self.names[position], self._ready[position][2]
        if given is not None and not (isinstance(given, np.ndarray) and given.dtype == dtype):
            found = getattr(given, "dtype", f"a {type(given).__name__}")
            cause = f"{name} is updated in place, so it cannot be converted from {found}"
            raise InputError("bad_array", cause, f"Give a NumPy array of {dtype}.")

    def __str__(self) -> str:
        names = ", ".join(self.names)
        return f"{self.function}({names})" if self.function else f"the model's inputs: {names}"


def widened(array: Array) -> Array:
    """An array of a dtype that is not NumPy's own becomes the float32 that equals it."""
    return array.astype(np.float32) if array.dtype.name in EXTENSIONS else array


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
    if not wanted.dtype.record.in_numpy and array.dtype == np.dtype(f"V{wanted.dtype.bytes}"):
        array = array.view(wanted.dtype.numpy)  # `np.savez` stores such a dtype as plain bytes
    if array.dtype.kind not in "biuf" and array.dtype.name not in EXTENSIONS:
        raise InputError("bad_array", f"{name} holds {array.dtype}", "Give it real numbers.")
    return array
