"""`sort`, and the total order of floats that JAX sorts by."""

from __future__ import annotations

from tilewright.program.analysis.jumps import function_of
from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import cast, elementwise, exact_value, reduce
from tilewright.program.builders.lookups import along_axis
from tilewright.program.builders.movement import expand, iota, permute
from tilewright.program.builders.nn import as_places
from tilewright.program.builders.sorting import below
from tilewright.program.frontends.stablehlo.call import Call, Declined, rule
from tilewright.program.ir.graph import Node, input_node, walk
from tilewright.program.ir.operators import Cast, Constant, Map


def in_total_order(comparison: str, a: Node, b: Node) -> Node:
    """JAX first gives each zero and each NaN one sign, which is all that tells them apart."""
    a, b = _before_signs_are_cleared(a), _before_signs_are_cleared(b)
    differ = elementwise("logical_or", below(a, b), below(b, a))
    holding = {"less": below(a, b), "greater": below(b, a), "not_equal": differ}
    failing = {"greater_equal": below(a, b), "less_equal": below(b, a), "equal": differ}
    return holding.get(comparison) or elementwise("logical_not", failing[comparison])


def _before_signs_are_cleared(node: Node) -> Node:
    inner = node.operands[2] if function_of(node) == "where" else node
    if inner is not node and function_of(inner) == "where":
        (missing, nan, _), (is_zero, zero, x) = node.operands, inner.operands
        tests = elementwise("not_equal", x, x), elementwise("equal", x, zero)
        leaves = [n.operator for n in walk([nan]) if not n.operands]
        is_nan = all(isinstance(leaf, Constant) and leaf.value == "nan" for leaf in leaves)
        if (missing, is_zero) == tests and exact_value(zero) == 0 and is_nan:
            return x
    raise Declined("a total order that tells the signs of zeros and NaNs apart is not supported")


@rule("sort")
def _sort(call: Call) -> list[Node]:
    """Stable. An element's rank is the number of those before it, so all pairs are compared."""
    last = len(call.out.shape) - 1
    axis = call.integer("dimension") % (last + 1) if call.has("dimension") else last
    order, extent = [*range(axis), *range(axis + 1, last + 1), axis], call.out.shape[axis]
    rows = [permute(x, order) for x in call.operands]
    own, other = ([expand(x, [new]) for x in rows] for new in (last + 1, last))
    down, across = (iota((*[1] * last, extent, extent), at) for at in (last, last + 1))
    no_later = elementwise("logical_not", _precedes(call, own, other))
    before = f.where(f.less(across, down), no_later, _precedes(call, other, own))
    ranks = expand(reduce("add", before, [last + 1]), [last])
    places = reduce("maximum", f.where(elementwise("equal", ranks, down), across, 0), [last + 1])
    back = [*map(order.index, range(last + 1))]
    return [permute(along_axis(x, as_places(places, extent), last), back) for x in rows]


def _precedes(call: Call, left: list[Node], right: list[Node]) -> Node:
    """Its comparator, which takes scalars, on whole tensors."""
    tensors = [x for pair in zip(left, right, strict=True) for x in pair]
    made = {input_node(position, x.dtype, ()): x for position, x in enumerate(tensors)}
    (result,) = call.run(call.operation.regions[0], [*made])
    for node in (node for node in walk([result]) if node not in made):
        operands = [made[operand] for operand in node.operands]
        match node.operator:
            case Map(function):
                made[node] = elementwise(function, *operands)
            case Cast(dtype):
                made[node] = cast(operands[0], dtype)
            case Constant():
                made[node] = node
            case _:
                raise Declined("its comparator is not elementwise")
    return made[result]
