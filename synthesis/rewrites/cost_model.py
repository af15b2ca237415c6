"""A quick measure of a graph's work, by which rewrites are judged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import lru_cache

from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.operators import Contract, Map, Reduce, Scan, View
from tilewright.synthesis.rewrites.idioms import native_argument

MULTIPLY_ADD = 0.01  # of an elementwise operation. It only shapes proposals: `work_ns` judges them
_SCANNED = 2  # passes: a scan also writes as much as it reads
_FUSED = 0.1  # of a pass: a scale or shift that its consumer's instruction can usually take in
_SCALES, _SHIFTS = ("multiply", "divide", "negative"), ("add", "subtract")
_NODE_NS = 1e-6  # so that of two equal graphs the shorter wins


def work_ns(graph: Graph, target: Target) -> float:
    """Nanoseconds, if each partition took one element a nanosecond and nothing overlapped."""
    passes = _passes(graph, target)
    elements = sum(share * node.operands[0].type.size for node, share in passes.items())
    products = product_ns(sum(map(multiply_adds, graph.nodes)), graph, target)
    return products + elements / target.work_memory.partitions + _NODE_NS * len(graph.nodes)


def plain_work(node: Node, leaves: Collection[Node]) -> float:
    """Of the node from its leaves, in elementwise operations and on no target in particular."""
    inside = [n for n in walk([node], stop=leaves) if n not in leaves]
    passes = (_passes_of(node) * node.operands[0].type.size for node in inside if node.operands)
    return sum(passes) + MULTIPLY_ADD * sum(map(multiply_adds, inside))


def product_ns(count: int, graph: Graph, target: Target) -> float:
    rates = target.peak_multiply_adds_per_ns
    dtypes = {node.dtype for node in graph.inputs} & rates.keys()
    return count / min((rates[dtype] for dtype in dtypes), default=target.peak_for(DType.F16))


@lru_cache(maxsize=4096)
def multiply_adds(node: Node) -> int:
    return node.multiply_adds


def _passes_of(node: Node) -> int:
    return _SCANNED if isinstance(node.operator, Scan) else isinstance(node.operator, Map | Reduce)


def _passes(graph: Graph, target: Target) -> dict[Node, float]:
    """How much of a pass over its operand each operator takes, where instructions fuse several."""
    uses = Counter(operand for node in graph.nodes for operand in node.operands)
    uses.update(graph.outputs)
    passes: dict[Node, float] = {}
    for node in reversed(graph.nodes):
        if isinstance(node.operator, Map | Reduce | Scan) and node not in passes:
            passes[node] = _passes_of(node)
            if isinstance(node.operator, Map):
                passes |= _taken_in(node, uses, target)
        elif _scales_partial_sums(node):
            passes[node] = _SCANNED
    return passes


def _scales_partial_sums(node: Node) -> bool:
    """Whether it uses each result of another product once, so that those are written and read."""
    if not isinstance(node.operator, Contract):
        return False
    first = node.operands[0]
    return isinstance(first.operator, Contract) and node.multiply_adds == first.type.size


def _taken_in(node: Node, uses: Counter[Node], target: Target) -> dict[Node, float]:
    """A function takes in the rest of its formula, then a shift. Any map takes in a scale."""
    taken, operands = dict[Node, float](), node.operands
    if argument := native_argument(node, target):
        inside = walk(operands, stop=[argument])
        taken = {n: 0 for n in inside if n is not argument and isinstance(n.operator, Map)}
        operands, uses = (argument,), uses - Counter(o for n in (*taken, node) for o in n.operands)
        uses[argument] += 1
    for functions in (_SHIFTS, _SCALES) if len(operands) == 1 else (_SCALES,):
        for operand in operands:
            if uses[operand] == 1 and _is_affine(operand, functions):
                taken[operand], operands = _FUSED, operand.operands
                break
    return taken


def _is_affine(node: Node, functions: tuple[str, ...]) -> bool:
    """Whether it is one of these maps, on one whole tensor and something that is repeated."""
    if not (isinstance(node.operator, Map) and node.operator.function in functions):
        return False
    whole = [o for o in node.operands if not _repeats(o)]
    return len(whole) == 1 and (node.operator.function != "divide" or whole[0] is node.operands[0])


def _repeats(node: Node) -> bool:
    return isinstance(node.operator, View) and node.operands[0].type.size < node.type.size
