"""The floating-point gate: a differential test on hard inputs, in which each element is held to
its own rounding bound."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.program.analysis.error_bounds import Bounded, bounded_results
from tilewright.program.analysis.jumps import function_of
from tilewright.program.analysis.picks import without_strays
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.functions import MARKED_AS
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Iota, Pad
from tilewright.verifier.floats.hard_inputs import Kind, Trial, trials

_FAR_ABOVE = 4  # times the source's bound
_ORDINARY = 1e30  # what a mask leaves must be smaller
_SWAMPED = 1000  # times its size: with a wider bound, the source has not survived a mask
_LOST = 0.25  # with a relative error above this, the source has not survived
_TILE = 2  # elements on each side


@dataclass(frozen=True)
class Passed:
    trials: int


@dataclass(frozen=True)
class Failed:
    trials: int
    reason: str


@dataclass(frozen=True)
class _Expected:
    """One result of the source. Where it is not finite, or nearly not, any slack is infinite."""

    values: Array
    slack: Array
    keeps_nan: bool
    survives: bool  # as a whole, on a plain machine, however wide its bounds are

    @staticmethod
    def of(result: Bounded, plain: Array, node: Node, keeps_nan: bool) -> _Expected:
        values, error = (np.asarray(array, np.float64) for array in result)
        slack, dtype = _FAR_ABOVE * error, node.dtype
        if dtype.is_float:
            stores = MARKED_AS.get(str(function_of(node))) is not dtype  # or a jump will read it
            slack = slack + 2 * stores * dtype.epsilon * (np.abs(values) + dtype.smallest)
            slack = np.where(np.abs(values) + slack < dtype.largest, slack, np.inf)
        else:  # the bounds are in float32, which rounds a large integer
            slack = slack + np.where(np.abs(values) > 2**24, DType.F32.epsilon * np.abs(values), 0)
        survives = np.abs(values).max() < (dtype.largest / 2 if dtype.is_float else np.inf)
        survives &= np.linalg.norm(np.ravel(plain - values)) <= _LOST * np.linalg.norm(
            values.ravel()
        )
        slack = np.where(np.isfinite(values) & ~np.isnan(plain), slack, np.inf)
        return _Expected(values, slack, keeps_nan, bool(survives))

    @property
    def is_judged(self) -> bool:
        has_nan = self.keeps_nan and np.isnan(self.values).any()
        return bool(self.survives or has_nan or np.isfinite(self.slack).any())

    def fault(self, result: Array, tiled: bool) -> str | None:
        judged, slack = np.isfinite(self.slack), _over_tiles(self.slack) if tiled else self.slack
        if not np.isfinite(result[judged | self.survives]).all():
            return "it is not finite where the source is"
        if self.keeps_nan and not np.isnan(result[np.isnan(self.values)]).all():
            return "it is a number where the source is NaN"
        if (np.abs(result[judged] - self.values[judged]) > slack[judged]).any():
            return "an element's error is far above the source's bound for it"
        return None


def _over_tiles(slack: Array) -> Array:
    for axis, extent in enumerate(slack.shape):
        near = np.arange(extent)[:, None] + np.arange(-_TILE, _TILE + 1)
        slack = slack.take(near, axis, mode="clip").max(axis + 1)
    return slack


class Gate:
    """Holds the trials on which a source has anything to judge. Give it a small graph."""

    def __init__(self, source: Graph, chosen: Iterable[Trial] | None = None) -> None:
        chosen, source = chosen or trials(source), without_strays(source)
        judged = ((trial, _expectations(source, trial)) for trial in chosen)
        self._trials = [
            (trial, wanted) for trial, wanted in judged if _counts(source, trial, wanted)
        ]

    def test(
        self, candidate: Callable[[Sequence[Array], bool], Sequence[Array]], tiled: bool = False
    ) -> Passed | Failed:
        """`candidate` gets the inputs, and whether they and the source's results are all numbers.
        If it is `tiled`, each element has the widest bound of those near it."""
        for count, (trial, wanted) in enumerate(self._trials, start=1):
            finite = all(np.isfinite(one.values).all() for one in wanted)
            results = candidate(trial.inputs, finite and trial.kind is not Kind.NAN)
            for expected, result in zip(wanted, results, strict=True):
                if fault := expected.fault(np.asarray(result, np.float64), tiled):
                    return Failed(count, f"on {trial.name}, {fault}")
        return Passed(len(self._trials))

    def test_graph(self, graph: Graph, tiled: bool = False) -> Passed | Failed:
        graph = without_strays(graph)
        return self.test(lambda inputs, _: interpret(graph, inputs, rounded=True), tiled)


def in_turn(outcomes: Iterable[Passed | Failed]) -> Passed | Failed:
    """Of several gates, up to the first that fails."""
    count = 0
    for outcome in outcomes:
        count += outcome.trials
        if isinstance(outcome, Failed):
            return Failed(count, outcome.reason)
    return Passed(count)


def _expectations(source: Graph, trial: Trial) -> list[_Expected]:
    """A kernel may skip what a mask of positions or padding multiplies by 0, NaN included."""
    masks = any(isinstance(node.operator, Iota | Pad) for node in source.nodes)
    keeps_nan = trial.kind is Kind.NAN and not masks
    plain = interpret(source, trial.inputs, rounded=True)
    results = zip(bounded_results(source, trial.inputs), plain, source.outputs, strict=True)
    with np.errstate(all="ignore"):
        return [_Expected.of(result, own, node, keeps_nan) for result, own, node in results]


def _counts(source: Graph, trial: Trial, wanted: list[_Expected]) -> bool:
    """A mask that reaches a product overflows in some orders of summation, also in the source."""
    if trial.kind is not Kind.MASKED:
        return any(one.is_judged for one in wanted)
    sizes = ((np.abs(one.values), one.slack) for one in wanted)
    if not all(
        ((size < _ORDINARY) & (slack < _SWAMPED * (size + 1))).all() for size, slack in sizes
    ):
        return False
    products = Graph(source.inputs, tuple(node for node in source.nodes if node.multiply_adds))
    return all((np.abs(values) < _ORDINARY).all() for values in interpret(products, trial.inputs))
