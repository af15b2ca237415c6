"""Fits the polynomials of hardware/native/functions.h, and prints their coefficients.

Each is a near-minimax fit of the relative error, by Lawson's reweighted least squares. The
coefficients are rounded to float32 one at a time, and the rest are fitted again to make up for it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tilewright.program.ir.dtypes import Array

POINTS, ROUNDS = 1500, 150


@dataclass(frozen=True)
class Problem:
    """`wanted` is approximated by P(x) / Q(x). Q starts with 1, and P with `known`."""

    x: Array
    wanted: Array
    degrees: tuple[int, int]
    known: tuple[float, ...] = ()


def nodes(low: float, high: float) -> Array:
    """Denser towards the ends, where a polynomial's error swings fastest."""
    return (low + high) / 2 - (high - low) / 2 * np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)


def problems() -> dict[str, Problem]:
    r, f = nodes(-0.3467, 0.3467), nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    t, e = nodes(0, 9), nodes(0, 3.9)
    return {
        "exp(r)": Problem(r, np.exp(r), (5, 0), (1,)),
        "log(1 + f) / f": Problem(f, np.log1p(f) / f, (8, 0), (1,)),
        "tanh(x) / x, in x * x": Problem(t * t, np.tanh(t) / t, (4, 4), (1,)),
        "erf(x) / x, in x * x": Problem(e * e, np.vectorize(math.erf)(e) / e, (5, 5)),
    }


def solve(problem: Problem, fixed: dict[int, float]) -> tuple[Array, float]:
    """P's coefficients and then Q's, with those at the positions in `fixed` held; and the error."""
    above, below = (np.vander(problem.x, n + 1, increasing=True) for n in problem.degrees)
    columns = np.hstack([above / problem.wanted[:, None], -below])
    free = [i for i in range(columns.shape[1]) if i not in fixed]
    values = np.array([fixed.get(i, 0.0) for i in range(columns.shape[1])])
    rest, weights, denominator = -columns @ values, np.ones(POINTS), np.ones(POINTS)
    for _ in range(ROUNDS):
        rows = np.sqrt(weights) / denominator
        system = columns[:, free] * rows[:, None]
        norms = np.linalg.norm(system, axis=0)
        values[free] = np.linalg.lstsq(system / norms, rest * rows)[0] / norms
        denominator = below @ values[above.shape[1] :]
        errors = np.abs(columns @ values / denominator)
        weights *= errors / errors.max() + 1e-3
        weights /= weights.max()
    return values, float(errors.max())


def fit(problem: Problem) -> tuple[list[np.float32], list[np.float32], float]:
    split = problem.degrees[0] + 1
    fixed = {**dict(enumerate(problem.known)), split: 1.0}
    values, error = solve(problem, fixed)
    for i in sorted(set(range(len(values))) - set(fixed), key=lambda i: -abs(values[i])):
        fixed[i] = float(np.float32(values[i]))
        values, error = solve(problem, fixed)
    singles = list(map(np.float32, values))
    return singles[:split], singles[split:], error


def main() -> None:
    for name, problem in problems().items():
        above, below, error = fit(problem)
        print(f"{name}: relative error {error:.1e}; coefficients from the constant up")
        print("  P:", *(f"{c!s}f" for c in above))
        print("  Q:", *(f"{c!s}f" for c in below))


if __name__ == "__main__":
    main()
