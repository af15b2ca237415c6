"""The floating-point gate: a differential test on hard inputs, for what the reals leave out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.program.dtypes import Array, DType
from tilewright.program.graph import Graph
from tilewright.program.interpreter import interpret
from tilewright.verifier.hard_inputs import Trial, trials

_FAR_ABOVE = 32  # times the source's own error
_LOST = 0.25  # with a relative error above this, the source has not survived either


@dataclass(frozen=True)
class Passed:
    trials: int


@dataclass(frozen=True)
class Failed:
    trials: int
    reason: str


@dataclass(frozen=True)
class _Expected:
    """One result of the source, at the elements where it is finite."""

    finite: Array
    exact: Array
    error: float
    dtype: DType

    @property
    def survives(self) -> bool:
        return bool(self.finite.any()) and self.error <= _LOST * _norm(self.exact)

    def fault(self, result: Array) -> str | None:
        values = np.asarray(result, np.float64)[self.finite]
        if not np.isfinite(values).all():
            return "it is not finite where the source is"
        dtype = self.dtype if self.dtype.is_float else DType.F32
        underflow = dtype.smallest * values.size**0.5
        rounding = max(2 * dtype.epsilon, 1e-5) * _norm(self.exact) + underflow
        if _norm(values - self.exact) > _FAR_ABOVE * self.error + rounding:
            return "its error is far above the source's"
        return None


def _norm(values: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.sqrt(np.sum(np.square(values))))


class Gate:
    """Holds the trials that a source survives. Give it a small graph."""

    def __init__(self, source: Graph) -> None:
        judged = ((trial, _expectations(source, trial)) for trial in trials(source))
        self._trials = [
            (trial, wanted) for trial, wanted in judged if _counts(source, trial, wanted)
        ]

    def test(
        self, candidate: Callable[[Sequence[Array], bool], Sequence[Array]]
    ) -> Passed | Failed:
        """`candidate` gets the inputs, and whether every result of the source is finite on them."""
        for count, (trial, wanted) in enumerate(self._trials, start=1):
            results = candidate(trial.inputs, all(one.finite.all() for one in wanted))
            for expected, result in zip(wanted, results, strict=True):
                if expected.survives and (fault := expected.fault(result)):
                    return Failed(count, f"on {trial.name}, {fault}")
        return Passed(len(self._trials))

    def test_graph(self, graph: Graph) -> Passed | Failed:
        return self.test(lambda inputs, _: interpret(graph, inputs, rounded=True))


def _expectations(source: Graph, trial: Trial) -> list[_Expected]:
    exact, plain = interpret(source, trial.inputs), interpret(source, trial.inputs, rounded=True)
    expected = []
    for node, wanted, found in zip(source.outputs, exact, plain, strict=True):
        finite = np.isfinite(wanted) & np.isfinite(found)
        error = _norm(found[finite] - wanted[finite])
        expected.append(_Expected(finite, wanted[finite], error, node.dtype))
    return expected


def _counts(source: Graph, trial: Trial, wanted: list[_Expected]) -> bool:
    """A mask that reaches a product overflows in some orders of summation, also in the source."""
    if not trial.masked:
        return any(one.survives for one in wanted)
    if not all(one.survives and one.finite.all() and _norm(one.exact) < 1e30 for one in wanted):
        return False
    products = Graph(source.inputs, tuple(node for node in source.nodes if node.multiply_adds))
    return all(_norm(values) < 1e30 for values in interpret(products, trial.inputs))
