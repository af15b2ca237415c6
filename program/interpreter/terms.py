"""The values of a term, by NumPy, over a whole grid of its index variables at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from tilewright.program.interpreter.operators import linear_states
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.functions import FUNCTIONS, SYMBOLS
from tilewright.program.ir.index import Index, Least, Quotient
from tilewright.program.ir.terms import (
    IDENTITIES,
    Apply,
    Case,
    Link,
    Lookup,
    Number,
    Position,
    Read,
    Reduction,
    Symbol,
    Term,
)

Tensors = Callable[[str, tuple[Array, ...]], Array]


def evaluate(term: Term, extents: Mapping[str, int], tensors: Mapping[str, Array]) -> Array:
    """An array with one axis for each of `extents`, in their order."""

    def read(name: str, index: tuple[Array, ...]) -> Array:
        # A branch that is not taken may read outside the tensor.
        tensor = tensors[name]
        inside = (np.clip(at, 0, n - 1) for at, n in zip(index, tensor.shape, strict=True))
        return np.asarray(tensor[tuple(inside)])

    shape = tuple(extents.values())
    return np.broadcast_to(sample(term, dict(zip(extents, grid(shape), strict=True)), read), shape)


def grid(shape: tuple[int, ...]) -> tuple[Array, ...]:
    return tuple(np.indices(shape, sparse=True))


def sample(
    term: Term, variables: Mapping[str, Array], tensors: Tensors, dtype: DTypeLike | None = None
) -> Array:
    """The term's value where its variables have these values, which broadcast together. With a
    `dtype`, each step is rounded to it."""
    with np.errstate(all="ignore"):
        return _Sampler(variables, tensors, dtype).value(term)


def constant_value(term: Term) -> float:
    return float(evaluate(term, {}, {}))


def index_values(index: Index, variables: Mapping[str, Array]) -> Array:
    values = np.asarray(index.constant)
    for atom, factor in index.parts:
        if isinstance(atom, str):
            part = variables[atom]
        elif isinstance(atom, Quotient):
            part = index_values(atom.dividend, variables) // int(atom.divisor)
        elif isinstance(atom, Least):
            part = reduce(np.minimum, (index_values(option, variables) for option in atom.options))
        else:
            part = np.asarray(int(atom))
        values = values + int(factor) * part
    return values


def _float(term: Number) -> float:
    try:
        return float(term.value)
    except OverflowError:
        return np.inf if term.value > 0 else -np.inf


class _Sampler:
    def __init__(
        self, variables: Mapping[str, Array], tensors: Tensors, dtype: DTypeLike | None
    ) -> None:
        self.variables, self.tensors, self.dtype = variables, tensors, dtype
        self.known: dict[Term, Array] = {}

    def value(self, term: Term) -> Array:
        if term not in self.known:
            self.known[term] = np.asarray(self._compute(term), self.dtype)
        return self.known[term]

    def _index(self, index: Index) -> Array:
        return index_values(index, self.variables)

    def _compute(self, term: Term) -> Array | float:
        match term:
            case Apply() if self.dtype and term.is_constant:
                return constant_value(term)
            case Number():
                return _float(term)
            case Symbol(name):
                return SYMBOLS[name]
            case Position(index):
                return self._index(index).astype(np.float64)
            case Read(tensor, index):
                return self.tensors(tensor, tuple(map(self._index, index)))
            case Lookup(start, pick, stride, rows):
                row, count = self.value(pick), self._index(rows)
                row = np.where((-count <= row) & (row < count), row, 0).astype(np.int64) % count
                at = self._index(start.index[0]) + self._index(stride) * row
                return self.tensors(start.tensor, (at,))
            case Apply(function, arguments):
                return FUNCTIONS[function].numpy(*map(self.value, arguments))
            case Case(guards, then, otherwise):
                taken = reduce(np.logical_and, (self._index(guard) >= 0 for guard in guards))
                return np.where(taken, self.value(then), self.value(otherwise))
            case Reduction():
                return self._reduction(term)
        raise TypeError(term)

    def _reduction(self, term: Reduction) -> Array:
        start, stop = self._index(term.start)[..., None], self._index(term.stop)[..., None]
        steps = np.arange(start.min(), stop.max())
        inner = {name: np.asarray(self.variables[name])[..., None] for name in term.free}
        value = _Sampler(inner | {term.variable: steps}, self.tensors, self.dtype).value
        inside = (start <= steps) & (steps < stop)
        if isinstance(link := term.body, Link):
            decay = np.where(inside, value(link.decay), 1)
            drive, initial = np.where(inside, value(link.drive), 0), self.value(link.initial)
            states = linear_states(decay, drive, -1, initial[..., None])
            return states[..., -1] if steps.size else initial
        identity = self.value(IDENTITIES[term.function])
        body = np.where(inside, value(term.body), identity)
        return np.asarray(getattr(np, term.function).reduce(body, axis=-1, initial=identity))
