"""Running a builder of nodes on real arrays, through the interpreter."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.program.builders.convolution import called
from tilewright.program.errors import InputError
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import BY_NUMPY_NAME, Array, DType
from tilewright.program.ir.graph import Graph, Node, input_node

# Dtypes that no argument has, and the one that stands for each. The interpreter works in float64.
_STORED = BY_NUMPY_NAME | {"float64": DType.F32, "uint32": DType.I64}
_STORED |= dict.fromkeys(("int16", "uint16"), DType.I32)


def on_arrays(builder: Callable[..., Node]) -> Callable[..., Array]:
    """The result has the dtype that it has in a program, or float64 if an operand has."""

    @functools.wraps(builder)
    def run(*arguments: Any, **keywords: Any) -> Array:
        arrays: dict[Node, Array] = {}

        def tensor(value: Any) -> Node:
            array = np.asarray(value)
            node = input_node(len(arrays), stored_dtype(array), array.shape)
            arrays[node] = array
            return node

        result = called(builder, arguments, keywords, tensor, _option)
        (values,) = interpret(Graph(tuple(arrays), (result,)), list(arrays.values()))
        doubles = any(array.dtype == np.float64 for array in arrays.values())
        if result.dtype is DType.REAL or (doubles and result.dtype.is_float):
            return values
        return values.astype(result.dtype.numpy)

    return run


def _option(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def stored_dtype(array: Array) -> DType:
    if array.dtype.name not in _STORED:
        cause = f"expected an array of real numbers, not one of {array.dtype}"
        raise InputError("bad_argument", cause, "Give floats, signed integers or truths.")
    if not array.size:
        cause = f"the array of shape {list(array.shape)} has no elements"
        raise InputError("bad_size", cause, "Make every size 1 or more.")
    return _STORED[array.dtype.name]
