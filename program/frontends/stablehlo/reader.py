"""Parses a module with jaxlib, and runs its functions on nodes. Calls and loops are unrolled."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir

from tilewright.program.builders.arithmetic import cast, elementwise, exact_value, filled
from tilewright.program.builders.formulas import number, where
from tilewright.program.builders.movement import broadcast
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.assembly import assembled, ported
from tilewright.program.frontends.source_text import decode
from tilewright.program.frontends.stablehlo import pointwise, reductions, scattering, shaping  # noqa: F401
from tilewright.program.frontends.stablehlo.call import RULES, Call, Declined, known, type_of
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Node, input_node, walk
from tilewright.program.ir.model import Model, Origin, model_name
from tilewright.program.limits import Limits

_BYTECODE = b"ML\xefR"
_WRITE_AGAIN = "Save the whole text of jax.jit(f).lower(...).as_text()."
_LINE = r'"-":(\d+):'  # how MLIR writes a place in the text that it was given


def read_module(content: bytes, file: str, limits: Limits) -> Model:
    is_text = not content.startswith(_BYTECODE)
    text = decode(content, file, Limits(source_bytes=1 << 31)) if is_text else content
    with make_ir_context():
        try:
            module = ir.Module.parse(text)
        except ir.MLIRError as error:
            first = error.error_diagnostics[0] if error.error_diagnostics else None
            cause = f"this is not StableHLO: {first.message if first else error!s:.300}"
            place = Place(file, _line(first.location) if first else 0)
            raise InputError("not_stablehlo", cause, _WRITE_AGAIN, place) from None
        return _Reader(module, file, limits).model()


class _Reader:
    def __init__(self, module: Any, file: str, limits: Limits) -> None:
        functions = (op for op in module.body.operations if op.operation.name == "func.func")
        self._functions = {op.attributes["sym_name"].value: op for op in functions}
        self._file, self._limits, self._steps, self._depth = file, limits, 0, 0
        self._weights: dict[Node, Array] = {}
        self._constants: dict[Any, Node] = {}
        self._origins: dict[Node, Origin] = {}
        self._admitted = set[Node]()

    def model(self) -> Model:
        if not (main := self._functions.get("main")) or not main.regions[0].blocks:
            raise InputError("not_stablehlo", "the module has no function `main`", _WRITE_AGAIN)
        given = [*main.regions[0].blocks[0].arguments]
        try:
            nodes = [input_node(at, *type_of(value)) for at, value in enumerate(given)]
        except Declined as reason:
            remedy = "Lower it with fixed sizes, and floats of 32 bits or fewer, integers or bool."
            raise InputError("unsupported_dtype", f"an argument: {reason}", remedy) from None
        self._first_weight = len(nodes)
        names = [getattr(value.location, "name_str", "") for value in given]
        if not all(names) or len({*names}) < len(names):
            names = [f"arg{at}" for at in range(len(nodes))]
        if not (results := self._run(main.regions[0], nodes, {})):
            raise InputError("not_stablehlo", "`main` has no results", "Return a tensor.")
        outputs = [ported(f"result{at}", node) for at, node in enumerate(results)]
        inputs = [*map(ported, names, nodes)]
        return assembled(model_name(self._file), inputs, outputs, self._weights, self._origins)

    def _run(self, region: Any, given: Sequence[Node], outer: dict[Any, Node]) -> list[Node]:
        self._limits.require("call_depth", depth := self._depth + 1)
        self._depth, (block,) = depth, region.blocks
        values = outer | dict(zip(block.arguments, given, strict=True))
        *operations, end = (view.operation for view in block.operations)
        for operation in operations:
            self._limits.require("steps", steps := self._steps + 1)
            self._steps = steps
            values.update(zip(operation.results, self._results(operation, values), strict=True))
        self._depth -= 1
        return [values[value] for value in end.operands]

    def _results(self, operation: Any, values: dict[Any, Node]) -> list[Node]:
        operands = [values[value] for value in operation.operands]
        call = Call(operation, operands, lambda region, given: self._run(region, given, values))
        line = _line(operation.location)
        try:
            types = [*map(type_of, operation.results)]
            made = self._read(call)
            pairs = zip([made] if isinstance(made, Node) else made, types, strict=True)
            results = [broadcast(_declared(node, dtype), shape) for node, (dtype, shape) in pairs]
        except Declined as reason:
            at = "" if line else f" at {operation.location!s:.200}"
            cause, remedy = f"{operation.name}{at}: {reason}", "Write it with other operators."
            raise InputError(
                "unsupported_operator", cause, remedy, Place(self._file, line)
            ) from None
        origin = Origin(f"line {line}" if line else "", operation.name.partition(".")[2])
        for result in results:
            for new in walk([self._limits.admit(result, self._admitted)], stop=self._origins):
                self._origins.setdefault(new, origin)
        return results

    def _read(self, call: Call) -> Node | Sequence[Node]:
        match call.operation.name:
            case "stablehlo.constant":
                if (attribute := call.attribute("value")) not in self._constants:
                    self._constants[attribute] = self._constant(attribute, call)
                return self._constants[attribute]
            case "func.call" | "stablehlo.composite":
                name = call.attribute("callee" if call.has("callee") else "decomposition").value
                if not (region := self._functions[name].regions[0]).blocks:
                    raise Declined(f"{name} has no body")
                return self._run(region, call.operands, {})
            case "stablehlo.while":
                return _unrolled(call)
            case "stablehlo.case":
                return _chosen(call)
            case name if name in RULES:
                return RULES[name](call)
        target = f" as {call.attribute('call_target_name')}" if call.has("call_target_name") else ""
        raise Declined(f"Tilewright has no such operator{target}")

    def _constant(self, attribute: Any, call: Call) -> Node:
        """Its very bits. One that is not the same throughout is a weight."""
        dtype, shape = call.out
        if not isinstance(attribute, ir.DenseElementsAttr):
            raise Declined("its values are left out of the text")
        if attribute.is_splat:
            value = attribute.get_splat_value().value
            if not math.isfinite(value):
                return number(value)
            return filled(Fraction(bool(value) if dtype is DType.BOOL else value), dtype)
        if dtype.is_float and dtype not in (DType.F32, DType.F16):
            array = _narrow_floats(attribute, dtype).reshape(shape)
        else:
            array = np.array([*attribute] if dtype.bits < 16 else attribute).astype(dtype.numpy)
            array = array.reshape(shape)
        node = input_node(self._first_weight + len(self._weights), dtype, shape)
        self._weights[node] = array
        return node


def _declared(node: Node, dtype: DType) -> Node:
    """Constants are folded exactly, and an integer must wrap around."""
    value = exact_value(node)
    if value is None or dtype.is_float or dtype is DType.BOOL:
        return cast(node, dtype)
    return filled((int(value) - dtype.integers.start) % 2**dtype.bits + dtype.integers.start, dtype)


def _narrow_floats(attribute: Any, dtype: DType) -> Array:
    """The bindings give these only as text: a list of numbers, or their bytes in hexadecimal."""
    text = str(attribute).partition("<")[2].partition(">")[0]
    if text.startswith('"0x'):
        return np.frombuffer(bytes.fromhex(text[3:-1]), dtype.numpy)
    bits = np.dtype(f"u{dtype.bytes}").type
    words = re.findall(r"[^\s,\[\]]+", text)
    values = (bits(int(w, 16)).view(dtype.numpy) if "x" in w else float(w) for w in words)
    return np.array([*values], dtype.numpy)


def _unrolled(call: Call) -> Sequence[Node]:
    (test, body), state = call.operation.regions, call.operands
    while goes_on := known(call.run(test, state)[0]):
        state = [
            n if (v := known(n)) is None else filled(v, n.dtype) for n in call.run(body, state)
        ]
    if goes_on is None:
        raise Declined("the number of its iterations depends on the data")
    return state


def _chosen(call: Call) -> Sequence[Node]:
    """An index that depends on the data computes every branch. One out of range takes the last."""
    (index,), (*others, last) = call.operands, call.operation.regions
    if (value := known(index)) is not None:
        return call.run(others[value] if 0 <= value < len(others) else last, [])
    results = call.run(last, [])
    for place, region in enumerate(others):
        taken = elementwise("equal", index, place)
        results = [where(taken, *pair) for pair in zip(call.run(region, []), results, strict=True)]
    return results


def _line(location: Any) -> int:
    found = re.search(_LINE, str(location))
    return int(found[1]) if found else 0
