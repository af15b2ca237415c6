"""Walks a model's graphs and functions, and reads each node in the best way that applies to it:
folded, by its reader, by the standard's definition of it, or as a host operation."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import onnx

from tilewright.program.builders.arithmetic import cast
from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx import folding, operators, schemas  # noqa: F401
from tilewright.program.frontends.onnx.call import READERS, Call
from tilewright.program.frontends.onnx.hosting import RANDOM, hosted
from tilewright.program.frontends.onnx.loading import Arrays, malformed, subgraphs
from tilewright.program.frontends.onnx.ordering import in_order
from tilewright.program.frontends.onnx.values import (
    FREELY_FOLDED,
    Declined,
    Known,
    Tensor,
    Value,
    carrier,
    is_float,
)
from tilewright.program.frontends.onnx.weights import Weights
from tilewright.program.ir.graph import Node
from tilewright.program.ir.model import Origin
from tilewright.program.limits import Limits

_SHOWN_NAME = 200


class Lost(Exception):
    """Stands for the result of a node that could not be read, and is raised for want of one."""


Slot = Value | Lost | None  # None is an optional input that is left out


@dataclass(frozen=True)
class Scope:
    """`attributes` are those of the function being read. Nodes of the standard's definitions
    are not the user's, and go by the `origin` of the node that they define."""

    opsets: Mapping[str, int]
    values: ChainMap[str, Slot] = field(default_factory=ChainMap)
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    origin: Origin | None = None
    depth: int = 0


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _qualified(node: onnx.NodeProto) -> str:
    domain = _domain(node.domain)
    return f"{domain}.{node.op_type}" if domain else str(node.op_type)


def _attributes(node: onnx.NodeProto, scope: Scope) -> dict[str, onnx.AttributeProto]:
    found = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            found[attribute.name] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            found[attribute.name] = passed = onnx.AttributeProto()
            passed.CopyFrom(scope.attributes[attribute.ref_attr_name])
            passed.name = attribute.name
    return found


class Translation:
    """`refusals` gathers the nodes that cannot be evaluated at all, each with the reason."""

    def __init__(self, model: onnx.ModelProto, load: Arrays, weights: Weights, limits: Limits):
        self.load, self.weights, self.limits = load, weights, limits
        self.functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self.origins: dict[Node, Origin] = {}
        self.refusals: list[tuple[Origin, str]] = []
        self._visited = 0
        self._surveyed: set[int] = set()

    def graph(
        self, outer: Scope, graph: onnx.GraphProto, given: Mapping[str, Value]
    ) -> list[Value]:
        scope = replace(outer, values=outer.values.new_child(), depth=outer.depth + 1)
        tensors = [(tensor.name, self.load(tensor)) for tensor in graph.initializer]
        tensors += [(sparse.values.name, self.load(sparse)) for sparse in graph.sparse_initializer]
        for name, array in tensors:
            scope.values[name] = Known(array, is_float(array.dtype) and array.size > 1)
        scope.values.update(given)
        results = self._body(scope, graph.node, [output.name for output in graph.output])
        if any(isinstance(result, Lost) for result in results):
            raise Lost
        return [result for result in results if isinstance(result, Known | Tensor | tuple)]

    def _subgraph(
        self, scope: Scope, graph: onnx.GraphProto, given: Sequence[Value]
    ) -> list[Value]:
        self._step()
        names = [argument.name for argument in graph.input]
        return self.graph(scope, graph, dict(zip(names, given, strict=True)))

    def _step(self) -> None:
        self._visited += 1
        self.limits.require("nodes", max(self._visited, len(self.origins)), "the model")

    def _body(
        self, scope: Scope, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
    ) -> list[Slot]:
        self.limits.require("call_depth", scope.depth, "the model")
        for node in in_order(nodes, scope.values):
            self._step()
            results = self._node(scope, node)
            scope.values.update((n, v) for n, v in zip(node.output, results, strict=False) if n)
        if absent := [name for name in outputs if name and scope.values.get(name) is None]:
            raise malformed(f"nothing gives the output {absent[0][:_SHOWN_NAME]!r}")
        return [scope.values[name] if name else None for name in outputs]

    def _origin(self, scope: Scope, node: onnx.NodeProto) -> Origin:
        name = scope.prefix + str(node.name or next(filter(None, node.output), ""))
        return scope.origin or Origin(name[-_SHOWN_NAME:], _qualified(node)[:_SHOWN_NAME])

    def _node(self, scope: Scope, node: onnx.NodeProto) -> Sequence[Slot]:
        origin = self._origin(scope, node)
        slots = [scope.values[name] if name else None for name in node.input]
        if function := self.functions.get((_domain(node.domain), node.op_type, node.overload)):
            attributes = {a.name: a for a in function.attribute_proto} | _attributes(node, scope)
            inner = replace(scope, attributes=attributes, prefix=f"{origin.name}/")
            return self._function(inner, function, slots, [bool(name) for name in node.output])
        try:
            if any(isinstance(slot, Lost) for slot in slots):
                self._survey(scope, node)
                raise Lost
            results = self._evaluated(scope, origin, self._call(scope, node, slots))
            self._admit(results, origin)
            return results
        except Declined as reason:
            self.refusals.append((origin, str(reason)))
        except Lost:
            pass
        except InputError as error:
            if error.cause.startswith("at ") or scope.origin:
                raise
            raise InputError(error.code, f"at {origin}: {error.cause}", error.remedy) from None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise malformed(f"at {origin}: the node is not valid: {str(error)[:300]}") from error
        return [Lost()] * len(node.output)

    def _call(self, scope: Scope, node: onnx.NodeProto, slots: Sequence[Slot]) -> Call:
        return Call(
            _qualified(node),
            scope.opsets.get(_domain(node.domain), 0),
            [None if isinstance(slot, Lost) else slot for slot in slots],
            tuple(map(bool, node.output)),
            _attributes(node, scope),
            self.weights,
            self.limits,
            self.load,
            partial(self._subgraph, scope),
        )

    def _survey(self, scope: Scope, node: onnx.NodeProto) -> None:
        """Without its operands, all that can be told of a node is whether its operator exists."""
        name, key = _qualified(node), (_domain(node.domain), node.op_type, node.overload)
        inner = [each for graph in subgraphs(node) for each in graph.node]
        if function := self.functions.get(key):
            inner += [] if id(function) in self._surveyed else function.node
            self._surveyed.add(id(function))
        elif name in RANDOM or not (
            name in READERS or schemas.schema_of(name, scope.opsets.get("", 0))
        ):
            self.refusals.append((self._origin(scope, node), _why_not(name, scope)))
        for each in inner:
            self._survey(scope, each)

    def _function(
        self,
        scope: Scope,
        function: onnx.FunctionProto,
        slots: Sequence[Slot],
        wanted: Sequence[bool],
    ) -> list[Slot]:
        if len(wanted) > len(function.output) or len(slots) > len(function.input):
            raise malformed(f"the function {function.name[:_SHOWN_NAME]!r} is called wrongly")
        values: dict[str, Slot] = dict.fromkeys(function.input)
        values.update(zip(function.input, slots, strict=False))
        opsets = {**scope.opsets, **opsets_of(function.opset_import)}
        inner = replace(scope, opsets=opsets, values=ChainMap(values), depth=scope.depth + 1)
        outputs = [
            name if used else "" for name, used in zip(function.output, wanted, strict=False)
        ]
        return self._body(inner, function.node, outputs)

    def _evaluated(self, scope: Scope, origin: Origin, call: Call) -> Sequence[Slot]:
        schemas.check_arity(call)
        reason = None
        if call.op_type in READERS:
            try:
                return self._read(call)
            except Declined as declined:
                reason = str(declined)
        if schemas.schema_of(call.op_type, call.opset) is None or call.op_type in RANDOM:
            raise Declined(reason or _why_not(call.op_type, scope))
        if function := schemas.definition(call):
            earlier = len(self.refusals)
            inner = replace(
                scope, attributes=schemas.defaults(call) | dict(call.attributes), origin=origin
            )
            results = self._function(inner, function, call.inputs, call.results)
            if len(self.refusals) == earlier:
                return results
            reason = self.refusals[earlier][1]
            del self.refusals[earlier:]
        return hosted(call, reason)

    def _read(self, call: Call) -> list[Value]:
        known = [value for value in call.inputs if isinstance(value, Known)]
        settled = len(known) == sum(value is not None for value in call.inputs)
        result = (folding.folded(call, known) if settled else None) or READERS[call.op_type](call)
        results = result if isinstance(result, list) else [result]
        schemas.require_consulted(call)
        if any(call.results[len(results) :]):
            raise Declined(f"its output {call.results.index(True, len(results))} is not supported")
        values = [_typed(call, n, each) for n, each in enumerate(results[: len(call.results)])]
        large = sum(value.array.size for value in known) > FREELY_FOLDED
        if call.op_type == "DequantizeLinear" and large:  # its weights are to stay narrow
            return values
        if settled and not any(a.HasField("g") for a in call.attributes.values()):
            return [self.weights.folded(v, known) if isinstance(v, Tensor) else v for v in values]
        return values

    def _admit(self, results: Sequence[Slot], origin: Origin) -> None:
        """Hold the results to the limits, and note where the nodes under them came from."""
        parts = [part for slot in results for part in (slot if isinstance(slot, tuple) else [slot])]
        for part in parts:
            if isinstance(part, Known | Tensor):
                self.limits.require("rank", len(part.shape), "its result")
                self.limits.require("elements", math.prod(part.shape), "its result")
        stack = [part.node for part in parts if isinstance(part, Tensor)]
        while stack:
            if (node := stack.pop()) not in self.origins:
                self.origins[node] = origin
                stack.extend(node.operands)


def _why_not(op_type: str, scope: Scope) -> str:
    if op_type in RANDOM:
        return "its result is random"
    if "." in op_type:
        return "it is not a standard operator, and the model does not define it"
    return f"there is no such operator in opset {scope.opsets.get('', 0)}"


def _typed(call: Call, output: int, result: Node | Value) -> Value:
    """The result in the dtype that the standard gives it. An exact number stays exact."""
    if isinstance(result, Node):
        result = Tensor(result, schemas.result_dtype(call, output) or result.dtype.numpy)
    if not isinstance(result, Tensor):
        return result
    node, dtype = result.node, carrier(result.dtype)
    exact = not node.dtype.is_stored and node.dtype.is_float == dtype.is_float
    return result if exact and result.dtype.kind != "b" else Tensor(cast(node, dtype), result.dtype)
