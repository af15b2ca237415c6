"""Translates one ATen operator at a time: by a rule of ours, or else by torch's decomposition."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from tilewright.program.builders.arithmetic import cast
from tilewright.program.errors import InputError
from tilewright.program.frontends.aten.rules import RULES, Declined
from tilewright.program.frontends.aten.symbols import shape_of, size_of, stand_ins
from tilewright.program.frontends.aten.tensors import DTYPES, Layout, objection
from tilewright.program.frontends.aten.training import FOR_TRAINING
from tilewright.program.ir.graph import Node, input_node
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.ranges import dims_in, resolved
from tilewright.program.ir.sizes import Size

Values = dict[torch.fx.Node, Any]
_DECOMPOSITIONS = {**decomposition_table, **FOR_TRAINING}
_DEEPEST = 6  # decompositions inside one another
_LACKING = "Tilewright has no such operator"


def fake_values(module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Values:
    """Each node's number, or its tensor without the data. One that takes data to know is absent."""
    values, given, mode = Values(), iter(arguments), FakeTensorMode()
    for node in module.graph.nodes:
        # Whatever torch cannot work out without data, for any reason, is left to it.
        with suppress(Exception):
            if node.op == "call_function":
                positional, named = map_arg((node.args, node.kwargs), values.__getitem__)
                with mode:
                    values[node] = node.target(*positional, **named)
            elif node.op != "output":
                real = next(given) if node.op == "placeholder" else _attribute(module, node)
                values[node] = tree_map_only(torch.Tensor, mode.from_tensor, real)
    return values


def traced_values(graph: torch.fx.Graph) -> Values:
    """The same for all sizes that torch's guards let through. One that is no size is absent."""
    values = Values()
    for node in (node for node in graph.nodes if "val" in node.meta and node.op != "output"):
        with suppress(Declined, InputError):
            value = node.meta["val"]
            for tensor in (leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)):
                if not objection(tensor):
                    Layout.of(tensor)
            if not isinstance(value, torch.SymFloat | torch.SymBool):
                values[node] = size_of(value) if isinstance(value, torch.SymInt) else value
    return values


def _attribute(module: torch.fx.GraphModule, node: torch.fx.Node) -> Any:
    return operator.attrgetter(node.target)(module)


def op_name(node: torch.fx.Node) -> str:
    if node.target is operator.getitem:
        return op_name(node.args[0])
    return str(getattr(node.target, "overloadpacket", node.target).__name__)


def place_of(node: torch.fx.Node) -> str | None:
    """In the user's source."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(frames[-1]) if frames else None


def is_number(value: object) -> bool:
    return isinstance(value, int | float | Size)


def type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(DTYPES[tensor.dtype], shape_of(tensor))


class Translator:
    """With a `place`, it declines operators on the tensors of any other device."""

    def __init__(self, values: Values, depth: int = 0, place: torch.device | None = None) -> None:
        self.values, self._depth, self._place = values, depth, place
        self._decomposed: dict[torch.fx.Node, tuple[torch.fx.Graph, Translator]] = {}

    def operands(self, node: torch.fx.Node) -> list[torch.fx.Node]:
        """Sizes and other numbers are constants here."""
        return [other for other in node.all_input_nodes if not is_number(self.values.get(other))]

    def objection(self, node: torch.fx.Node) -> str | None:
        """Why this node cannot be translated."""
        try:
            self._require_types(node)
            given = {o: self._stand_in(o, at) for at, o in enumerate(self.operands(node))}
            self.translated(node, given)
        except Declined as reason:
            return str(reason)
        return None

    def translated(self, node: torch.fx.Node, given: Mapping[torch.fx.Node, Any]) -> Any:
        """A node of ours, or a list of them with None for a result that we cannot give."""
        self._require_types(node)
        positional, named = map_arg(
            (node.args, node.kwargs), lambda o: given[o] if o in given else self.values[o]
        )
        if node.target is operator.getitem:
            return positional[0][positional[1]]
        first = tree_leaves(self.values[node])[0]
        try:
            if rule := RULES.get(str(node.target)):
                result = rule(type_of(first), positional, named)
                if self._lacks_results(node, result):
                    with suppress(Declined):
                        result = self._by_decomposition(node, tree_leaves((positional, named)))
            else:
                result = self._by_decomposition(node, tree_leaves((positional, named)))
        except InputError as error:
            raise Declined(error.cause) from None
        if isinstance(self.values[node], torch.Tensor):
            return _as_torch_has_it(tree_leaves(result)[0], first)
        return self._several(node, tree_leaves(result))

    def _lacks_results(self, node: torch.fx.Node, results: Any) -> bool:
        """A backward pass reads statistics that a rule may not give."""
        if isinstance(self.values[node], torch.Tensor):
            return False
        return any(user.args[1] >= len(tree_leaves(results)) for user in node.users if user.users)

    def _several(self, node: torch.fx.Node, results: Sequence[Node]) -> list[Node | None]:
        used = {user.args[1] for user in node.users if user.users}
        if self._lacks_results(node, results):
            raise Declined("only its first result is supported")
        return [
            _as_torch_has_it(results[at], value) if at in used else None
            for at, value in enumerate(self.values[node])
        ]

    def _require_types(self, node: torch.fx.Node) -> None:
        if isinstance(node.target, torch._ops.HigherOrderOperator):  # its bodies have no values
            raise Declined(_LACKING)
        if any(other not in self.values for other in (node, *node.all_input_nodes)):
            raise Declined("a shape or a number depends on the data")
        if node.target is operator.getitem:
            return
        if not isinstance(node.target, torch._ops.OpOverload) or not keeps_no_order(node):
            raise Declined(_LACKING)
        results = tree_leaves(self.values[node])
        for tensor in [*results[:1], *(self.values[other] for other in self.operands(node))]:
            if reason := objection(tensor) if isinstance(tensor, torch.Tensor) else _LACKING:
                raise Declined(reason)
            if self._place not in (None, tensor.device):
                raise Declined(f"a tensor is on {tensor.device}, and the kernels on {self._place}")
        if not results:
            raise Declined(_LACKING)

    def _stand_in(self, node: torch.fx.Node, position: int) -> Node:
        return input_node(position, *type_of(self.values[node]))

    def _by_decomposition(self, node: torch.fx.Node, leaves: Sequence[Any]) -> Any:
        if node not in self._decomposed:
            graph = self._traced(node)
            self._decomposed[node] = graph, Translator(traced_values(graph), self._depth + 1)
        graph, translator = self._decomposed[node]
        tensors = (leaf for leaf in leaves if isinstance(leaf, Node))
        made = dict(zip(graph.find_nodes(op="placeholder"), tensors, strict=False))
        try:
            for inner in graph.nodes:
                if inner.op not in ("placeholder", "output") and not is_number(
                    translator.values.get(inner)
                ):
                    made[inner] = translator.translated(inner, made)
        except Declined:  # its reason would concern an operator that the user never wrote
            raise Declined(_LACKING) from None
        return map_arg(graph.output_node().args[0], made.__getitem__)

    def _traced(self, node: torch.fx.Node) -> torch.fx.Graph:
        if node.target not in _DECOMPOSITIONS or self._depth == _DEEPEST:
            raise Declined(_LACKING)
        call = map_arg((node.args, node.kwargs), self.values.__getitem__)
        tensors = [leaf for leaf in tree_leaves(call) if isinstance(leaf, torch.Tensor)]
        try:
            graph = _traced(_DECOMPOSITIONS[node.target], call, tensors)
        except Exception:  # a decomposition may refuse its arguments in any way
            raise Declined(_LACKING) from None
        graph.eliminate_dead_code()
        return graph


def _traced(
    function: Callable[..., Any], call: Any, tensors: Sequence[torch.Tensor]
) -> torch.fx.Graph:
    layouts = [Layout.of(tensor) for tensor in tensors]
    numbers = list(dict.fromkeys(leaf for leaf in tree_leaves(call) if type(leaf) is Size))
    dims = dims_in([layouts, numbers])
    environment, symbols = stand_ins(dims) if dims else (None, {})

    def of_tensors(*given: Any) -> Any:
        rest, sizes = iter(given), dict(zip(numbers, given[len(tensors) :], strict=True))
        replaced = tree_map_only(Size, sizes.__getitem__, call)
        positional, named = tree_map_only(torch.Tensor, lambda _: next(rest), replaced)
        result = function(*positional, **named)
        return (*result,) if isinstance(result, tuple) else result  # a named tuple would be traced

    with torch.no_grad(), FakeTensorMode(shape_env=environment):
        # New ones, since the tracer would take a tensor that is given twice for one.
        forms = resolved([(one.shape, one.strides) for one in layouts], symbols)
        fresh = [
            torch.empty_strided(*form, dtype=t.dtype)
            for form, t in zip(forms, tensors, strict=True)
        ]
        graph: torch.fx.Graph = make_fx(of_tensors)(*fresh, *resolved(numbers, symbols)).graph
    if environment and any(environment.deferred_runtime_asserts.values()):
        raise Declined(_LACKING)  # it assumed something about a size
    return graph


def keeps_no_order(node: torch.fx.Node) -> bool:
    """Whether the node is free to move: it changes nothing, and draws no random numbers."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.target is operator.getitem
    draws = torch.Tag.nondeterministic_seeded in node.target.tags and str(node.target) not in RULES
    return not (draws or node.target._schema.is_mutable)


def _as_torch_has_it(result: object, tensor: torch.Tensor) -> Node:
    if reason := objection(tensor):
        raise Declined(reason)
    if not isinstance(result, Node) or result.shape != shape_of(tensor):
        raise Declined("this form of it is not supported")
    return cast(result, DTYPES[tensor.dtype])
