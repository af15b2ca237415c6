"""Tells from a few random points whether two labelled expressions could be equal."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from tilewright.program.interpreter.terms import constant_value, index_values
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.operators import Contract, Map
from tilewright.synthesis.legalize.constants import scalar_term
from tilewright.synthesis.rewrites.labelled import Expression, Label, Leaf, free, leaves

_POINTS = 16  # half of them with positive tensors, on which roots and logarithms are defined
_REDUCED = np.arange(2)
_POSITIVE = np.arange(_POINTS) % 2 == 0
_SCALES = np.where(np.arange(_POINTS) < 10, 2, 9)  # the larger pass thresholds such as 6


def look_equal(one: Expression, other: Expression) -> bool:
    numbers: dict[object, int] = {}
    for leaf in itertools.chain(leaves(one), leaves(other)):
        numbers.setdefault(leaf.node, len(numbers))
    at = {label: _points(label) for label in (*free(one), *free(other))}
    with np.errstate(all="ignore"):
        left, right = (_values(side, at, numbers) for side in (one, other))
        close = (np.abs(left - right) <= 1e-9 * (1 + np.abs(left))) | (left == right)
    return bool((close | (np.isnan(left) & np.isnan(right))).all())


@lru_cache(maxsize=1024)
def _points(label: Label) -> Array:
    return np.random.default_rng(list(label.encode())).integers(0, 1000, _POINTS)


def _values(
    expression: Expression, at: Mapping[Label, Array], numbers: Mapping[object, int]
) -> Array:
    """The points lie along the last axis, and each reduction around it has an axis before that."""
    if isinstance(expression, Leaf):
        return _elements(expression, at, numbers[expression.node])
    rank = max((values.ndim for values in at.values()), default=1)
    bound = {
        label: _REDUCED.reshape(-1, *[1] * (rank + n)) for n, label in enumerate(expression.bound)
    }
    operands = [_values(operand, {**at, **bound}, numbers) for operand in expression.operands]
    if expression.kind is Map:
        return np.asarray(FUNCTIONS[expression.function].numpy(*operands))
    body = operands[0] * operands[1] if expression.kind is Contract else operands[0]
    body = body + np.zeros((len(_REDUCED),) * len(bound) + (1,) * rank)
    return np.asarray(getattr(np, expression.function).reduce(body, tuple(range(len(bound)))))


def _elements(leaf: Leaf, at: Mapping[Label, Array], number: int) -> Array:
    """A tensor's elements are a hash of their positions, so that it may have any size."""
    if term := scalar_term(leaf.node):
        return np.asarray(constant_value(term))
    phase = np.arange(1.0, _POINTS + 1) * (number + 2) ** 0.5 + number
    for axis, digit in enumerate(leaf.at):
        phase = phase + index_values(digit, at) * (axis + 2.5) ** 0.5
    values = _SCALES * np.sin(1e3 * np.sin(phase))
    if leaf.node.dtype is DType.BOOL:
        return np.asarray(values > 0, np.float64)
    return np.asarray(np.where(_POSITIVE, np.abs(values) + 0.25, values))
