"""Decides where each node of a model is computed: once beforehand, on the host, or in a kernel."""

from __future__ import annotations

import math
from enum import Enum, auto

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.analysis.unpacking import unpackings
from tilewright.program.builders.movement import permute
from tilewright.program.frontends.onnx.opaque import Host
from tilewright.program.interpreter.graph import widens
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Constant, Contract, Map, Pad, Reshape, View
from tilewright.synthesis.legalize.support import host_causes
from tilewright.synthesis.plans.layouts import Order, orders

_ALWAYS_PREPARED = 1 << 22  # elements; a larger table must not dwarf what it is made from
_MOST_GROWTH = 4


class Role(Enum):
    ARGUMENT = auto()
    PREPARED = auto()  # from weights alone, once
    INLINE = auto()  # never stored: each region that uses it has a copy
    HOST = auto()
    KERNEL = auto()


class Placement:
    """The first `arguments` inputs of the graph change from call to call. The rest are weights."""

    def __init__(self, graph: Graph, arguments: int, target: Target) -> None:
        self.graph, self.target = graph, target
        self.position = {node: position for position, node in enumerate(graph.nodes)}
        self.varying = set(graph.inputs[:arguments])
        self.weight_bytes = sum(node.type.bytes for node in graph.inputs[arguments:])
        self.literals: set[Node] = set()
        self.roles: dict[Node, Role] = {}
        self.reasons: dict[Node, str] = {}  # of the nodes on the host
        self.sources: dict[Node, tuple[Node, ...]] = {}  # the varying tensors that a node reads
        self.users: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
        self._stored, self._causes = _must_be_stored(graph), host_causes(graph, target)
        self.overwritten = {graph.inputs[position] for _, position in graph.inplace}
        self._unpacking = unpackings(graph, graph.inputs[arguments:], target.dtypes)
        for node in graph.nodes:
            self._add(node)
        self.results = {behind_aliases(node) for node in graph.outputs}
        self.orders = self._orders()  # of the axes of each tensor that is not stored row-major
        self.varying.update([self.as_stored(node) for node in self.orders])

    def as_stored(self, node: Node) -> Node:
        return permute(node, self.orders[node]) if node in self.orders else node

    def having(self, role: Role) -> list[Node]:
        return [node for node, own in self.roles.items() if own is role]

    def stands_for(self, node: Node) -> tuple[Node, ...]:
        """The varying tensors that must exist before this node can be read."""
        if self.roles[node] is Role.INLINE:
            return self.sources[node]
        return (node,) if node in self.varying else ()

    def _orders(self) -> dict[Node, Order]:
        """The caller and the host get row-major tensors, and so does a merge of axes, for free."""
        merged = {behind_aliases(node) for node in self.graph.nodes if _merges_axes(node)}
        hosted = {source for node in self.reasons for source in self.sources[node]}
        made = {node for node in self.having(Role.KERNEL) if not only_moves(node)}
        free = made - merged - hosted - self.results
        return orders(
            self.graph.nodes, self.varying, free, backend_of(self.target).shortest_inner_axis
        )

    def _add(self, node: Node) -> None:
        if not self.varying.isdisjoint(node.operands) or node.dims or _too_large_to_prepare(node):
            self.varying.add(node)
        elif _is_literal(node, self.literals) and node not in self._causes:
            self.literals.add(node)
        behind = (source for operand in node.operands for source in self.stands_for(operand))
        self.sources[node] = tuple(dict.fromkeys(behind))
        if inherited := self._inherited_cause(node):
            self._causes.setdefault(node, inherited)
        self.roles[node] = role = self._role(node)
        for source in self.sources[node] if role in (Role.HOST, Role.KERNEL) else ():
            self.users[source].append(node)

    def _inherited_cause(self, node: Node) -> str | None:
        """A number without a dtype is computed by its user, who must then be on the host."""
        unstored = (operand for operand in node.operands if not operand.dtype.is_stored)
        return next(filter(None, map(self._causes.get, unstored)), None)

    def _role(self, node: Node) -> Role:
        # A number without a dtype takes that of its user, so storing it could change the result.
        if not node.dtype.is_stored:
            return Role.INLINE
        if node not in self.varying:
            unpacks = node in self._unpacking and node not in self._causes
            inline = unpacks or node in self.literals or _repeats(node)
            return Role.INLINE if inline else Role.PREPARED
        if not node.operands:
            return Role.ARGUMENT
        if only_moves(node) and node not in self._stored and not self._leaves_the_host(node):
            return Role.INLINE
        if reason := self._host_reason(node):
            self.reasons[node] = reason
            return Role.HOST
        return Role.KERNEL

    def _leaves_the_host(self, node: Node) -> bool:
        dtypes = self.target.dtypes
        arrives = node.dtype in dtypes and node.operands[0].dtype not in dtypes
        return arrives or self._inherited_cause(node) is not None

    def _host_reason(self, node: Node) -> str | None:
        if isinstance(node.operator, Host):
            return node.operator.reason
        if cause := self._causes.get(node):
            return f"{self.target.name} {cause}"
        # A chip's engines compute in float32, which neither wraps around nor holds every integer.
        judges = node.dtype is DType.BOOL and any(o.dtype.is_float for o in node.operands)
        native = backend_of(self.target).arithmetic.integers or isinstance(node.operator, Contract)
        if not (node.dtype.is_float or judges or native):
            return f"{'mask' if node.dtype is DType.BOOL else 'integer'} bookkeeping"
        for dtype in (node.dtype, *(operand.dtype for operand in node.operands)):
            if dtype.is_stored and dtype not in self.target.dtypes:
                return f"{self.target.name} cannot store {dtype}"
        return None


def only_moves(node: Node) -> bool:
    return widens(node) or isinstance(node.operator, View | Reshape | Pad)


def is_alias(node: Node) -> bool:
    """Whether the node has its operand's elements, in the order in which they are stored."""
    if not isinstance(view := node.operator, View):
        return isinstance(view, Reshape)
    source = node.operands[0].shape
    if node.type.size != math.prod(source) or any(view.starts):
        return False
    return all(
        sum(row[axis] * math.prod(source[d + 1 :]) for d, row in enumerate(view.steps))
        == math.prod(node.shape[axis + 1 :])
        for axis, extent in enumerate(node.shape)
        if extent != 1
    )


def behind_aliases(node: Node) -> Node:
    while is_alias(node):
        node = node.operands[0]
    return node


def _must_be_stored(graph: Graph) -> set[Node]:
    """The results, and what is rearranged before its axes are merged. If the kernel that makes
    such a tensor also rearranges it, the merge is free; its reader would need a copy."""
    merged = (behind_aliases(node) for node in graph.nodes if _merges_axes(node))
    rearranged = {n for n in merged if isinstance(n.operator, View) and not _repeats(n)}
    return rearranged | set(map(behind_aliases, graph.outputs))


def _merges_axes(node: Node) -> bool:
    if not isinstance(node.operator, Reshape):
        return False
    source = node.operands[0].shape
    return any(sum(n > 1 for n in source[old]) > 1 for old, _ in node.operator.groups(source))


def _repeats(node: Node) -> bool:
    return isinstance(node.operator, View) and node.type.size > node.operands[0].type.size


def _is_literal(node: Node, literals: set[Node]) -> bool:
    plain = isinstance(node.operator, Constant | Map | Cast | View | Reshape)
    return plain and literals.issuperset(node.operands)


def _too_large_to_prepare(node: Node) -> bool:
    if node.type.size <= _ALWAYS_PREPARED or not node.operands or _repeats(node):
        return False
    held = sum((o.operands[0] if _repeats(o) else o).type.size for o in node.operands)
    return node.type.size > _MOST_GROWTH * held
