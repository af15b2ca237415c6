"""Inputs on which floating point tends to go wrong."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

import numpy as np

from tilewright.program.analysis.jumps import MODULAR, function_of
from tilewright.program.analysis.picks import index_limits
from tilewright.program.builders.arithmetic import exact_value
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.functions import DIVISIONS
from tilewright.program.ir.graph import Graph, Node

_MOST_CONSTANTS = 4  # with a trial of their own
_BUILDING_UP = 3  # the first trials, whose errors grow with the length of a sum


class Kind(Enum):
    NUMBERS = auto()
    MASKED = auto()  # it counts only if the source comes through with ordinary numbers
    NAN = auto()


@dataclass(frozen=True)
class Trial:
    name: str
    inputs: list[Array]
    kind: Kind = Kind.NUMBERS


Shaper = Callable[[Array, DType], Array]


def trials(graph: Graph) -> Iterator[Trial]:
    random = np.random.default_rng(0)
    floats = [node for node in graph.inputs if node.dtype.is_float]
    plain = {node: ordinary(node, graph, random) for node in graph.inputs}

    def trial(name: str, shape: Shaper, chosen: list[Node], kind: Kind = Kind.NUMBERS) -> Trial:
        with np.errstate(over="ignore"):
            arrays = {n: shape(a, n.dtype) if n in chosen else a for n, a in plain.items()}
            stored = [n.dtype.round(np.asarray(a, np.float32)) for n, a in arrays.items()]
        return Trial(name, stored, kind)

    def sprinkled(values: Array, value: float, share: float) -> Array:
        chosen = random.random(values.shape) < share
        return np.where(chosen, value, values)

    shapers: dict[str, Shaper] = {
        "ordinary values": lambda a, dtype: a,
        "positive values": lambda a, dtype: np.abs(a) + 0.25,
        "a large offset": lambda a, dtype: a + 1000,
        "tiny values": lambda a, dtype: a / _reach(dtype),
        "values near 50": lambda a, dtype: a * 50,
        "huge values": lambda a, dtype: a * _reach(dtype),
        "a large negative offset": lambda a, dtype: a - 1000,
        "spikes": lambda a, dtype: sprinkled(a, 200, 0.02),
        "zero rows": lambda a, dtype: a * (random.random((*a.shape[:-1], 1)[: a.ndim]) < 0.5),
        "close operands": lambda a, dtype: 30 + a * 16 * dtype.epsilon,
        "whole numbers": lambda a, dtype: np.rint(a * 8),
    }
    offsets, factors = _constants(graph)
    for value in sorted(offsets, key=lambda value: -abs(value))[:_MOST_CONSTANTS]:
        shapers[f"values near {value:g}"] = partial(_near, value)
    if factors:
        shapers["multiples of its constants"] = lambda a, dtype: (
            np.rint(a * 20) * random.choice(factors, a.shape)
        )
    yield from (trial(name, shaper, floats) for name, shaper in shapers.items())
    masks: dict[str, Shaper] = {
        "a mask of -inf": lambda a, dtype: sprinkled(a, -np.inf, 0.2),
        "rows that begin with -inf": lambda a, dtype: _masked_start(a),
        "a mask of the lowest float": lambda a, dtype: sprinkled(a, -dtype.largest, 0.2),
    }
    for node in floats[:4]:
        yield from (trial(name, shaper, [node], Kind.MASKED) for name, shaper in masks.items())
        yield trial("a NaN", lambda a, dtype: _with_nan(a, random), [node], Kind.NAN)


def long_trials(graph: Graph) -> list[Trial]:
    first = itertools.islice(trials(graph), _BUILDING_UP)
    return [replace(trial, name=f"{trial.name} at the real length") for trial in first]


def _constants(graph: Graph) -> tuple[list[float], list[float]]:
    """The values that the program's constants cancel or are compared with, and their factors."""
    offsets, factors = dict[float, None](), dict[float, None]()
    for node in graph.nodes:
        function = function_of(node)
        values = map(exact_value, node.operands) if function else ()
        for value in (float(v) for v in values if v and 1e-37 < abs(v) < 1e37):
            if function == "multiply":
                factors[1 / value] = None
            elif function in DIVISIONS | MODULAR:
                factors[value] = None
            elif function not in ("where", "power"):
                offsets[-value if function == "add" else value] = None
    return [*offsets], [*factors]


def _near(value: float, values: Array, dtype: DType) -> Array:
    """Within a few units in the last place."""
    return np.asarray(value * (1 + np.rint(values * 3) * dtype.epsilon))


def _with_nan(values: Array, random: np.random.Generator) -> Array:
    marked = np.array(values)
    marked.flat[random.integers(values.size)] = np.nan
    return marked


def _masked_start(values: Array) -> Array:
    """So that a reduction in blocks meets one that is masked whole."""
    length = values.shape[-1] if values.ndim else 1
    return np.where(np.arange(length) < length * 3 // 4, -np.inf, values).reshape(values.shape)


def _reach(dtype: DType) -> float:
    return min(1e6, dtype.largest / 64)


def ordinary(node: Node, graph: Graph, random: np.random.Generator) -> Array:
    if node.dtype.is_float:
        return np.asarray(random.standard_normal(node.shape, np.float32))
    rows, held = min(index_limits(graph).get(node, 9), 9), node.dtype.integers
    low, high = max(1 - rows, held.start), min(rows, held.stop)
    return np.asarray(random.integers(low, high, node.shape), np.float32)
