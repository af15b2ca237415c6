"""The backward pass: cotangents flow from a result to the nodes that it is computed from."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from tilewright.program.builders.arithmetic import cast, filled
from tilewright.program.errors import InputError
from tilewright.program.gradients.cotangents import Cotangent, Site, combined
from tilewright.program.gradients.pointwise import through_map
from tilewright.program.gradients.rules import RULES, Share, through_view, within
from tilewright.program.gradients.scattering import Scatter
from tilewright.program.gradients.shifts import cancelling
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.operators import Cast, Map, Pad, View


def gradients(result: Node, wrt: Sequence[Node], cotangent: Node | None = None) -> list[Node]:
    """The gradient of `sum(result * cotangent)`, or of `sum(result)`, by each of `wrt`.

    Each has the type of its node, which counts as independent of the others."""
    leaves = set(wrt)
    nodes = walk([result], stop=leaves)
    varying = _varying(nodes, leaves)
    seed = cotangent or filled(1, DType.REAL, result.shape)
    shares: dict[Node, list[Share]] = {result: [Cotangent(seed)]} if result in varying else {}
    for node in reversed(nodes):
        if node in shares and node not in leaves:
            wanted = [n for n, operand in enumerate(node.operands) if operand in varying]
            for position, share in _passed_back(node, shares.pop(node), wanted):
                shares.setdefault(node.operands[position], []).append(share)
    return [
        cast(_gathered(node, shares[node]).tensor(), node.dtype)
        if node in shares
        else filled(0, node.dtype, node.shape)
        for node in wrt
    ]


def _varying(nodes: Sequence[Node], leaves: Collection[Node]) -> set[Node]:
    """The nodes through which a small change of the leaves may reach the result."""
    varying, idle = set[Node](), cancelling(nodes, leaves)
    for node in nodes:
        operator = node.operator
        steps = isinstance(operator, Map) and not FUNCTIONS[operator.function].gradient
        follows = not (steps or node in idle or varying.isdisjoint(node.operands))
        if node.dtype.is_float and (follows or node in leaves):
            varying.add(node)
    return varying


def _gathered(node: Node, shares: Sequence[Share]) -> Cotangent:
    return combined(
        [Cotangent(s.tensor(node.shape)) if isinstance(s, Scatter) else s for s in shares]
    )


def _passed_back(node: Node, shares: list[Share], wanted: list[int]) -> Iterator[tuple[int, Share]]:
    operator = node.operator
    if isinstance(operator, Cast):  # rounding counts as the identity
        yield from ((0, share) for share in shares)
        return
    if isinstance(operator, View | Pad) and 0 in wanted:
        yield from ((0, through_view(operator, node, share)) for share in _scatters(shares))
        wanted = wanted[1:]
    if wanted:
        yield from _by_rule(node, _gathered(node, shares), wanted)


def _scatters(shares: Sequence[Share]) -> Iterator[Scatter]:
    yield from (share for share in shares if isinstance(share, Scatter))
    if plain := [share for share in shares if isinstance(share, Cotangent)]:
        cotangent = combined(plain)
        yield Scatter.of(cotangent.inner()).moved(before for before, _ in cotangent.margins)


def _by_rule(node: Node, cotangent: Cotangent, wanted: list[int]) -> Iterator[tuple[int, Share]]:
    operator = node.operator
    if not isinstance(operator, Map) and type(operator) not in RULES:
        name = getattr(operator, "op_type", type(operator).__name__)
        cause = f"the gradient would pass through {name}, which runs on the host and has none"
        raise InputError("not_differentiable", cause, "Differentiate by what comes after it.")
    if cotangent.margins and not Site.takes_margins(node):
        cotangent = Cotangent(cotangent.tensor())
    site = Site(node, cotangent.margins)
    share: Share | None
    for position in wanted:
        if isinstance(operator, Map):
            share = through_map(site, cotangent, position)
        else:
            share = RULES[type(operator)](operator, site, cotangent.inner(), position)
        if share:
            yield position, within(share, site.margins_of(position))
