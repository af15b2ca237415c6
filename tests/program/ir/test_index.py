"""Index arithmetic agrees with Python's integers."""

import itertools
import random

import numpy as np
import pytest

from tilewright.program.ir.index import Index, flatten, least, unflatten

EXTENTS = {"a": 4, "b": 3}
POINTS = [{"a": a, "b": b} for a, b in itertools.product(range(4), range(3))]


def expression(rng, depth=4):
    """An index, and Python source for the same value."""
    if depth == 0:
        leaf = rng.choice(["a", "b", rng.randint(-9, 9)])
        return Index.of(leaf), f"({leaf})"
    (x, left), (y, right), n = (
        expression(rng, depth - 1),
        expression(rng, depth - 1),
        rng.randint(1, 6),
    )
    return rng.choice(
        [
            (x + y, f"({left} + {right})"),
            (x - y, f"({left} - {right})"),
            (x * (n - 3), f"({left} * {n - 3})"),
            (x // n, f"({left} // {n})"),
            (least(x, y), f"min({left}, {right})"),
        ]
    )


@pytest.fixture(scope="module")
def expressions():
    rng = random.Random(0)
    return [expression(rng) for _ in range(100)]


def test_value_text_and_bounds_agree_with_python(expressions):
    for index, source in expressions:
        low, high = index.bounds(EXTENTS)
        for point in POINTS:
            value = eval(source, dict(point))
            assert index.evaluate(point) == eval(str(index), dict(point)) == value, source
            assert low <= value <= high, source


def test_substitution_is_composition(expressions):
    for (outer, source), (inner, _) in itertools.pairwise(expressions):
        composed = outer.substitute({"a": inner})
        for point in POINTS:
            assert composed.evaluate(point) == eval(source, point | {"a": inner.evaluate(point)})


@pytest.mark.parametrize("shape", [(6,), (2, 3), (3, 1, 4), (2, 2, 2, 3)])
def test_digits_are_numpys_and_flatten_back(shape):
    digits = unflatten(Index.of("n"), shape)
    assert flatten(digits, shape) == Index.of("n")
    for n in range(np.prod(shape)):
        assert tuple(digit.evaluate({"n": n}) for digit in digits) == np.unravel_index(n, shape)
