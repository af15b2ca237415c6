"""Runs the node cases that the `onnx` package generates through the reader."""

import importlib
import warnings
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as generated
from support.onnx_nodes import on_interpreter

from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.entry import read_model_bytes
from tilewright.program.frontends.onnx.opaque import Host

STATUSES = ("wrong", "primitives", "host", "folded", "refused")
REFUSALS = ("unsupported_operator", "unsupported_dtype", "bad_size")


class Outcome(NamedTuple):
    """A case is right in `primitives`, right with a `host` operation, right only when all its
    inputs are stored and it is `folded`, `refused` by name, or `wrong`."""

    status: str
    detail: str = ""


def collect(modules=None):
    """Every case, or those of some of the package's modules, such as `conv`."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if modules is None:
            return generated.collect_testcases(None)
        for module in modules:
            importlib.import_module(f"{generated.__name__}.{module}")
        return list(generated._NodeTestCases)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _attempt(case, fixed, execute):
    """The case with the inputs at the positions in `fixed` stored in the model."""
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    inputs, expected = ([_array(value) for value in values] for values in case.data_sets[0])
    for position in fixed:
        name = proto.graph.input[position].name
        proto.graph.initializer.append(numpy_helper.from_array(np.asarray(inputs[position]), name))
    fed = {
        d.name: x
        for n, (d, x) in enumerate(zip(proto.graph.input, inputs, strict=True))
        if n not in fixed
    }
    types = {name: str(list(np.shape(x))) for name, x in fed.items() if _is_tensor(x)}
    try:
        model = read_model_bytes(proto.SerializeToString(), inputs=types)
    except InputError as error:
        return Outcome("refused" if error.code in REFUSALS else "wrong", error.cause)
    try:
        results = execute(model, [fed[port.name] for port in model.inputs])
        for port, result, wanted in zip(model.outputs, results, expected, strict=True):
            _compare(case, port, result, np.asarray(wanted))
    except (AssertionError, InputError) as error:
        return Outcome("wrong", str(error))
    hosted = any(isinstance(node.operator, Host) for node in model.program.graph.nodes)
    return Outcome("host" if hosted else "primitives" if fed else "folded")


def _compare(case, port, result, wanted):
    assert (port.dtype, result.shape) == (wanted.dtype.name, wanted.shape), "its type differs"
    rtol = atol = 0
    if "float" in port.dtype:
        # The expected values carry their own dtype's rounding, which the interpreter's do not.
        noise = {"float16": 2e-3, "bfloat16": 2e-2}.get(port.dtype, 1e-6)
        finite = np.abs(wanted[np.isfinite(wanted)].astype(np.float64))
        rtol, atol = max(case.rtol, noise), max(case.atol, noise * min(finite.max(initial=0), 10))
    np.testing.assert_allclose(result.astype(np.float64), wanted.astype(np.float64), rtol, atol)


def _is_tensor(value):
    return isinstance(value, np.ndarray | np.generic)


def check(case, execute=on_interpreter):
    """The cases feed shapes and axes as inputs, where models store them. So each is tried as it is,
    with its small operands stored, and with every input stored. None of these may be wrong."""
    inputs = [_array(value) for value in case.data_sets[0][0]]
    every = [n for n, value in enumerate(inputs) if _is_tensor(value)]
    small = [n for n in every if np.ndim(inputs[n]) <= 1]
    choices = dict.fromkeys(map(tuple, ([], [n for n in small if n], every)))
    outcomes = [_attempt(case, fixed, execute) for fixed in choices]
    return min(outcomes, key=lambda outcome: STATUSES.index(outcome.status))
