"""Prints a graph of fixed sizes as a NumPy function, for `on_device.py` and with its helpers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

from tilewright.program.interpreter.graph import widens
from tilewright.program.ir import operators as ops
from tilewright.program.ir.dtypes import STORAGE_FLOATS
from tilewright.program.ir.functions import FUNCTIONS, HELD, IN_ONE_STEP, ROUNDED_TO, WRAPPINGS
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.holding import in_float32

_CONVERSIONS = ROUNDED_TO | {function.name: dtype for dtype, function in WRAPPINGS.items()}
_SPELLINGS = {own: f"np.{name}" for name, own in IN_ONE_STEP.items()}
_SPELLINGS |= {"erf": "erf", HELD: "np.asarray", "in_f64": "np.asarray"}


def numpy_function(name: str, graph: Graph) -> Iterator[str]:
    """Its lines. A variable is used again once its value is dead, which frees that."""
    names = {node: f"x{position}" for position, node in enumerate(graph.inputs)}
    uses = Counter([*graph.outputs, *(o for node in graph.nodes for o in node.operands)])
    free, fresh, unstored = list[str](), map("t{}".format, itertools.count()), in_float32(graph)
    yield f"def {name}({', '.join(['stored', *names.values()])}):"
    for node in graph.nodes[len(graph.inputs) :]:
        text = _expression(node, *(names[operand] for operand in node.operands))
        computes = isinstance(node.operator, ops.Map | ops.Contract | ops.Reduce | ops.Scan)
        if computes and node.dtype in STORAGE_FLOATS and node not in unstored:
            text = f"stored({text})"
        uses.subtract(node.operands)
        free += [names[o] for o in dict.fromkeys(node.operands) if not uses[o] and names[o] < "x"]
        names[node] = free.pop() if free else next(fresh)
        yield f"    {names[node]} = {text}"
    yield f"    return [{', '.join(names[node] for node in graph.outputs)}]"


def _expression(node: Node, *operands: str) -> str:
    first, listed = "".join(operands[:1]), ", ".join(operands)
    match node.operator:
        case ops.Map(function) if function in _CONVERSIONS:
            return f"rounded({first}, {_CONVERSIONS[function].numpy_name!r})"
        case ops.Map(function):
            call = f"{_SPELLINGS.get(function, f'np.{function}')}({listed})"
            return f"1.0 * {call}" if FUNCTIONS[function].result == "bool" else call
        case ops.Constant(value):
            return f"np.float64({f'np.{value}' if isinstance(value, str) else float(value)})"
        case ops.Iota(extent):
            return f"np.arange({extent}, dtype=float)"
        case ops.Cast(dtype):
            return first if widens(node) else f"rounded({first}, {dtype.numpy_name!r})"
        case ops.View() as view:
            return f"view({first}, {view.shape}, {view.starts}, {view.steps})"
        case ops.Reshape(shape):
            return f"np.reshape({first}, {shape})"
        case ops.Pad(widths):
            return f"np.pad({first}, {widths}, constant_values={operands[1]})"
        case ops.Concatenate(axis):
            return f"np.concatenate([{listed}], {axis})"
        case ops.Gather(axis, batch) as gather:
            return f"gather({_rows(first, node, gather.picked)}, {operands[1]}, {axis}, {batch})"
        case ops.Scatter(axis, _, function) as scatter:
            given = ", ".join([_rows(first, node, scatter.picked), *operands[1:]])
            return f"scatter({given}, {axis}, add={function == 'add'}).reshape({node.shape})"
        case ops.Overwrite():
            return operands[1]
        case ops.Reduce(function, axes):
            return f"np.{function}.reduce({first}, {axes})"
        case ops.Contract(left, right, result):
            factors = f"{first}, {[*left]}, {operands[1]}, {[*right]}"
            return f"np.einsum({factors}, {[*result]}, optimize=True)"
        case ops.LinearScan(axis=axis):
            return f"linear_scan({listed}, {axis})"
        case ops.Scan(function, axis):
            return f"np.{function}.accumulate({first}, {axis})"
    raise TypeError(f"no kernel computes {type(node.operator).__name__}")


def _rows(table: str, lookup: Node, picked: slice) -> str:
    """With the axes that are indexed as one."""
    shape = lookup.operands[0].shape
    return f"{table}.reshape({(*shape[: picked.start], -1, *shape[picked.stop :])})"
