"""Brings gathers, scatters and updates in place into the forms that kernels have."""

from functools import cache

from tilewright.program.builders.arithmetic import cast, elementwise
from tilewright.program.builders.movement import coordinates, iota, reshape, view, with_extent
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.index import ZERO
from tilewright.program.ir.integer_ranges import IN_FLOAT32, Range, integer_ranges
from tilewright.program.ir.operators import Cast, Gather, Input, Map, Overwrite, Scatter, View
from tilewright.program.ir.operators.lookups import rows_of
from tilewright.program.ir.sizes import Size, lowest, usual

# A chip checks only that a row lies in its tensor. This one lies in none, and float32 holds it.
_BEYOND = 2**31 - 128


def with_early_gathers(graph: Graph) -> Graph:
    """Elementwise work on a table is done on the rows that are picked, if those are fewer."""

    def early(node: Node, operands: tuple[Node, ...]) -> Node:
        made = Node(node.operator, operands)
        if not isinstance(gather := made.operator, Gather):
            return made
        table, picks = operands
        if usual(made.type.size) >= usual(table.type.size):
            return made
        at, gathers = gather.source(coordinates(len(made.shape)), ZERO, table.shape), list[Node]()

        @cache
        def picked(part: Node) -> Node:
            if isinstance(part.operator, Map | Cast):
                return Node(part.operator, tuple(map(picked, part.operands)))
            steps = part.operator.steps if isinstance(part.operator, View) else None
            if steps is not None and not any(any(row[gather.picked]) for row in steps):
                return view(part, made.shape, at)
            gathers.append(Node(gather, (part, picks)))
            return gathers[-1]

        moved = picked(table)
        return moved if gathers else made  # something must still check the indices

    return graph.rebuilt(early)[0]


def with_stored_updates(graph: Graph) -> Graph:
    """What goes into a table is rounded to its dtype, even where a kernel may keep more digits."""

    def rounded(node: Node) -> Node:
        given = isinstance(node.operator, Input | Scatter | Overwrite)
        coarse = node.dtype.is_float and not node.dtype.holds(graph.storage)
        return Node(Map(f"to_{node.dtype}"), (node,)) if coarse and not given else node

    def stored(node: Node, operands: tuple[Node, ...]) -> Node:
        count = 2 * isinstance(node.operator, Scatter | Overwrite)
        return Node(node.operator, (*map(rounded, operands[:count]), *operands[count:]))

    return graph.rebuilt(stored)[0]


def with_chip_rows(graph: Graph) -> Graph:
    """Each index becomes an int32 that counts from the start, and that the chip refuses if it is
    out of range."""

    def spelt(node: Node, operands: tuple[Node, ...]) -> Node:
        if not isinstance(operator := node.operator, Gather | Scatter):
            return Node(operator, operands)
        table, picks = operands[0], cast(operands[-1], DType.I64)
        rows, known = rows_of(operator, table.type), _range(operands[-1])
        if known.low < 0 and isinstance(operator, Gather):
            behind = elementwise("multiply", cast(elementwise("less", picks, 0), DType.I64), rows)
            picks = elementwise("add", picks, behind)
        inside = Range(0, lowest(rows) - 1).holds(known)
        tests = (
            []
            if inside
            else [elementwise("less", picks, 0), elementwise("less_equal", rows, picks)]
        )
        if isinstance(operator, Gather) and operator.batch:
            operator, table, picks = _with_batch_in_rows(operator, table, picks)
        for test in tests[known.low >= 0 :]:
            stray = reshape(cast(test, DType.I64), picks.shape)
            picks = elementwise("maximum", picks, elementwise("multiply", stray, _BEYOND))
        if tests:
            picks = elementwise("minimum", picks, _BEYOND)
        made = Node(operator, (table, *operands[1:-1], Node(Map("to_i32"), (picks,))))
        return reshape(made, node.shape)

    return graph.rebuilt(spelt)[0]


def _range(picks: Node) -> Range:
    return integer_ranges(walk([picks]), wrapping=True)[picks]


def _with_batch_in_rows(gather: Gather, table: Node, picks: Node) -> tuple[Gather, Node, Node]:
    """Partitions can differ only in their row, so the row takes in the last axis of the batch, or
    as much of it as float32 can count."""
    last, rows = gather.picked.start - 1, rows_of(gather, table.type)
    extent, axis = table.shape[last], gather.batch - 1
    if Size in (type(extent), type(rows)):
        return gather, table, picks
    most = min(extent, IN_FLOAT32.high // rows)
    count = next(n for n in range(most, 0, -1) if extent % n == 0)
    shape = *table.shape[:last], extent // count, count * rows, *table.shape[gather.picked.stop :]
    picks = reshape(picks, with_extent(picks.shape, axis, extent // count, count))
    starts = elementwise("multiply", iota(picks.shape, axis + 1), rows)
    return (
        Gather(gather.axis, gather.batch),
        reshape(table, shape),
        elementwise("add", picks, starts),
    )
