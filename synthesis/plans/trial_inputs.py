"""Makes up inputs on which a plan can be called, for timing it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import walk
from tilewright.program.ir.operators import Gather
from tilewright.synthesis.plans.plan import OnHost, Plan


def trial_inputs(plan: Plan) -> Iterator[list[Array]]:
    """The most lifelike first. A step on the host may refuse them, as when it adds to an index."""
    yield _lifelike(plan)
    types = [plan.tensors[tensor] for _, tensor in plan.inputs]
    yield from ([np.full(shape, fill, dtype.numpy) for dtype, shape in types] for fill in (1, 0))


def _lifelike(plan: Plan) -> list[Array]:
    """Floats are positive, for roots and logarithms. Indices are spread over their table, since
    one row would stay in the cache. Other integers, such as masks, are ones."""
    random, rows = np.random.default_rng(0), _table_rows(plan)

    def made(tensor: int) -> Array:
        dtype, shape = plan.tensors[tensor]
        if dtype.is_float:
            return random.uniform(0.1, 1, shape).astype(dtype.numpy)
        if tensor in rows and dtype.numpy.kind == "i":
            end = min(rows[tensor], np.iinfo(dtype.numpy.name).max)
            return random.integers(0, end, shape).astype(dtype.numpy)
        return np.ones(shape, dtype.numpy)

    return [made(tensor) for _, tensor in plan.inputs]


def _table_rows(plan: Plan) -> dict[int, int]:
    """For each input from which indices are computed, the rows of the shortest such table."""
    sources = defaultdict[int, set[int]](set, {tensor: {tensor} for _, tensor in plan.inputs})
    rows: dict[int, int] = {}
    for step in plan.steps:
        for read, count in _lookups(step) if isinstance(step, OnHost) else ():
            rows |= {source: min(count, rows.get(source, count)) for source in sources[read]}
        reached = {source for read in step.reads for source in sources[read]}
        sources.update(dict.fromkeys(step.writes, reached))
    return rows


def _lookups(step: OnHost) -> Iterator[tuple[int, int]]:
    """Each tensor that the step takes indices from, and the rows of their table."""
    tensors = dict(zip(step.graph.inputs, step.reads, strict=True))
    for node in step.graph.nodes:
        if isinstance(node.operator, Gather):
            table, picks = node.operands
            count = table.shape[node.operator.axis]
            yield from ((tensors[one], count) for one in walk([picks]) if one in tensors)
