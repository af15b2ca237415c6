"""Runs a kernel in NumPy. Arithmetic is in float32, and a write rounds to its buffer's dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Call,
    Compute,
    Kernel,
    Loop,
    Operand,
    TraceStep,
)
from tilewright.hardware.isa.instruction import Instruction
from tilewright.hardware.isa.semantics import PREVIOUS, Recurrence, Restriction
from tilewright.hardware.target import Target
from tilewright.program.interpreter.operators import linear_states
from tilewright.program.interpreter.terms import Tensors, constant_value, grid, index_values, sample
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.index import ZERO, Index, strides_of
from tilewright.program.ir.terms import (
    ONE,
    Apply,
    Case,
    Link,
    Position,
    Read,
    Reduction,
    Term,
    subterms,
)


@dataclass(frozen=True)
class Execution:
    outputs: list[Array]  # float32
    range_errors: frozenset[tuple[Call, str]]  # calls that gave this function an invalid argument
    strayed: bool = False  # whether a call's row was out of range, and the first stood in for it

    @property
    def out_of_range(self) -> frozenset[str]:
        """The functions whose results, on the chip, would not have been the ones computed here."""
        return frozenset(name for _, name in self.range_errors)


def execute(
    kernel: Kernel, target: Target, arrays: Sequence[Array], steps: Iterable[TraceStep] = ()
) -> Execution:
    """Run the kernel's body, and then the `steps` of a recording."""
    machine = _Machine(target)
    with np.errstate(all="ignore"):
        for buffer, array in zip(kernel.arguments, arrays, strict=True):
            machine.data[buffer.name] = buffer.dtype.round(np.array(array, np.float32)).ravel()
        machine.data |= {
            new.name: machine.data[old.name] for new, old in kernel.overwritten.items()
        }
        results = (buffer for buffer in kernel.results if buffer.name not in machine.data)
        machine.run((*results, *kernel.body), {})
        for step in steps:
            machine.step(step)
    outputs = [machine.data[buffer.name].reshape(buffer.shape) for buffer in kernel.results]
    return Execution(outputs, frozenset(machine.range_errors), machine.strayed)


@dataclass
class _Machine:
    target: Target
    data: dict[str, Array] = field(default_factory=dict)
    range_errors: set[tuple[Call, str]] = field(default_factory=set)
    constants: dict[Term, Array] = field(default_factory=dict)
    strayed: bool = False

    def run(self, body: Body, counters: dict[str, int]) -> None:
        for statement in body:
            if isinstance(statement, Buffer):  # NaN shows up a read before a write
                self.data[statement.name] = np.full(math.prod(statement.shape), np.nan, np.float32)
            elif isinstance(statement, Loop):
                trips = range(statement.trips.evaluate(counters))
                for iteration in trips[::-1] if statement.parallel else trips:  # any order must do
                    self.run(statement.body, counters | {statement.counter: iteration})
            elif isinstance(statement, Compute):
                _run_compute(statement, self.data, counters)
            else:
                self._call(statement, counters)

    def step(self, step: TraceStep) -> None:
        self.run(tuple(step.born), {})
        self.data |= {name: self.data[buffer.name] for name, buffer in step.buffers.items()}
        self._call(step.call, step.counters)

    def _call(self, call: Call, counters: dict[str, int]) -> None:
        instruction = self.target.instructions[call.instruction]
        meaning = instruction.meaning(call.options, call.operands)
        tile = _Tile(self, call, _geometry(call, instruction, counters), counters)
        for name, picks in instruction.picks.items():
            tile.pick(name, picks)
        for restriction in meaning.restrictions:
            if not _within(tile.value(restriction.argument), restriction):
                self.range_errors.add((call, restriction.name))
        results = {name: tile.stored(name, term) for name, term in meaning.results.items()}
        if len(results) > 1:  # one may be a view of what another overwrites
            results = {name: np.array(values) for name, values in results.items()}
        for name, values in results.items():
            tile.write(name, values)

    def constant(self, term: Term) -> Array:
        if term not in self.constants:
            self.constants[term] = np.asarray(constant_value(term), np.float32)
        return self.constants[term]


def _within(values: Array, restriction: Restriction) -> bool:
    inside = [(low <= values) & (values <= high) for low, high in restriction.valid]
    return bool(np.logical_or.reduce(inside).all())


class _Window(NamedTuple):
    """An operand of a call. The last two are only for one in a buffer."""

    counts: dict[str, int]  # of its tile variables
    shape: tuple[int, ...]  # of its values, with one axis for each of the instruction's
    start: Index
    strides: list[int]  # in bytes


class _Geometry(NamedTuple):
    """What is the same in each execution of a call with the same extents."""

    sizes: dict[str, int]  # of the instruction's axes
    windows: dict[str, _Window]


# The gate runs each kernel on many inputs.
_geometries: WeakKeyDictionary[Call, dict[object, _Geometry]] = WeakKeyDictionary()


def _geometry(call: Call, instruction: Instruction, counters: Mapping[str, int]) -> _Geometry:
    known = _geometries.setdefault(call, {})
    key = instruction, *[n.evaluate(counters) for group in call.extents.values() for n in group]
    if key not in known:
        axes, windows = instruction.axes, {}
        every = {v: n.evaluate(counters) for v, n in call.variables(*axes).items()}
        sizes = {axis: math.prod(every[v] for v in call.variables(axis)) for axis in axes}
        for name, operand in call.operands.items():
            own = [axis for axis in axes if axis in instruction.slots[name].axes]
            counts = {variable: every[variable] for variable in call.variables(*own)}
            shape = tuple(sizes[axis] if axis in own else 1 for axis in axes)
            address = operand.address if isinstance(operand, Access) else ZERO
            strides = [address.factor(variable) * DType.F32.bytes for variable in counts]
            start = address.substitute(dict.fromkeys(counts, ZERO))
            windows[name] = _Window(counts, shape, start, strides)
        known[key] = _Geometry(sizes, windows)
    return known[key]


class _Tile:
    """One execution of a call. Its values have one NumPy axis for each axis of the instruction."""

    def __init__(
        self, machine: _Machine, call: Call, geometry: _Geometry, counters: dict[str, int]
    ) -> None:
        self.machine, self.call, self.counters = machine, call, counters
        self.sizes, self.windows = geometry
        self.axes = tuple(self.sizes)
        self.known: dict[Term, Array] = {}
        self.places: dict[str, Array] = {}  # of each element of a picked operand

    def pick(self, name: str, picks: str) -> None:
        access, rows = self.call.accesses[name], self._read(picks, self.call.operands[picks])
        assert access.picked
        valid = (rows >= 0) & (rows < access.picked.rows)
        self.machine.strayed |= not valid.all()
        first = self._indexed(name, access.address)
        self.places[name] = first + np.where(valid, rows, 0).astype(np.int64) * access.picked.stride

    def _indexed(self, name: str, index: Index) -> Array:
        counts, shape, _, _ = self.windows[name]
        at = {counter: np.asarray(iteration) for counter, iteration in self.counters.items()}
        at |= dict(zip(counts, grid(tile := tuple(counts.values())), strict=True))
        return np.broadcast_to(index_values(index, at), tile).reshape(shape)

    def _view(self, name: str) -> Array:
        flat = self.machine.data[self.call.accesses[name].buffer.name]
        counts, _, start, strides = self.windows[name]
        offset = start.evaluate(self.counters) * flat.itemsize
        return np.ndarray(tuple(counts.values()), flat.dtype, flat, offset, strides)

    def _read(self, name: str, operand: Operand) -> Array:
        shape = self.windows[name].shape
        if isinstance(operand, Access) and operand.picked:
            return np.asarray(self.machine.data[operand.buffer.name][self.places[name]])
        if isinstance(operand, Access):
            return self._view(name).reshape(shape)
        if isinstance(operand, Index):
            return self._indexed(name, operand).astype(np.float32)
        return np.broadcast_to(self.machine.constant(operand), shape)

    def stored(self, name: str, term: Term) -> Array:
        """The term's values, as this operand's buffer holds them. A copy is rounded already."""
        values, dtype = self.value(term), self.call.accesses[name].buffer.dtype
        source = self.call.accesses.get(term.tensor) if isinstance(term, Read) else None
        if dtype is DType.F32 or (source and source.buffer.dtype is dtype):
            return values
        return dtype.round(np.asarray(values))

    def write(self, name: str, values: Array) -> None:
        if name in self.places:
            self.machine.data[self.call.accesses[name].buffer.name][self.places[name]] = values
            return
        view, shape = self._view(name), self.windows[name].shape
        spread = values if values.shape == shape else np.broadcast_to(values, shape)
        view[...] = spread.reshape(view.shape)

    def value(self, term: Term) -> Array:
        if term not in self.known:
            self.known[term] = self._compute(term)
        return self.known[term]

    def _compute(self, term: Term) -> Array:
        match term:
            case _ if term.is_constant:
                return self.machine.constant(term)
            case Read(name):
                return self._read(name, self.call.operands[name])
            case Apply("log", (Apply("add", terms),)) if ONE in terms:
                # A literal 1 is part of a function such as softplus, and no sum is rounded for it.
                return np.asarray(np.log1p(self.value(terms[terms[0] is ONE])))
            case Apply(function, arguments):
                return FUNCTIONS[function].numpy(*map(self.value, arguments))
            case Case(guards, then, otherwise):
                flags = (guard.substitute(self.call.flags) for guard in guards)
                taken = all(flag.evaluate(self.counters) >= 0 for flag in flags)
                return self.value(then if taken else otherwise)
            case Reduction():
                return self._reduction(term)
            case Position(index):
                places = zip(self.axes, grid(tuple(self.sizes.values())), strict=True)
                return np.asarray(index_values(index, dict(places)), np.float32)
            case Recurrence():
                return self._recur(term)
        raise TypeError(term)

    def _recur(self, term: Recurrence) -> Array:
        axis, state = self.axes.index(term.axis), self.value(term.initial)
        parts = [part for part in subterms(term.step) if PREVIOUS.tensor not in part.tensors]
        inputs = {part: self.value(part) for part in parts if not part.is_constant}
        outside, states = self.known, []
        for at in range(self.sizes[term.axis]):
            self.known = {part: x.take([at], axis, mode="clip") for part, x in inputs.items()}
            self.known[PREVIOUS] = state
            state = self.value(term.step)
            states.append(state)
        self.known = outside
        return np.concatenate(states, axis)

    def _reduction(self, term: Reduction) -> Array:
        name = term.variable.partition(".")[0]
        axis = self.axes.index(name)
        if isinstance(term.body, Link):
            decay, drive, initial = map(self.value, term.body.children)
            drive = drive + np.zeros(tuple(self.sizes.values()), np.float32)
            return linear_states(decay, drive, axis, initial)
        ufunc = getattr(np, term.function)
        if name != term.variable:
            return np.asarray(ufunc.accumulate(self.value(term.body), axis=axis))
        if term.function == "add" and isinstance(term.body, Apply):
            factors = [self.value(factor) for factor in term.body.arguments]
            if term.body.function == "multiply" and _is_matrix_product(axis, *factors):
                return _matrix_product(axis, *factors)
        return np.asarray(ufunc.reduce(self.value(term.body), axis=axis, keepdims=True))


def _is_matrix_product(axis: int, left: Array, right: Array) -> bool:
    if left.ndim != right.ndim or left.shape[axis] != right.shape[axis]:
        return False
    return all(1 in (left.shape[at], right.shape[at]) for at in range(left.ndim) if at != axis)


def _matrix_product(axis: int, left: Array, right: Array) -> Array:
    """The sum over `axis` of the product, without forming the product."""
    rank = left.ndim - 1
    pairs = [at + side for at in range(rank) for side in (0, rank)]
    shape = [1 if at == axis else max(left.shape[at], right.shape[at]) for at in range(left.ndim)]
    return np.tensordot(left, right, (axis, axis)).transpose(pairs).reshape(shape)


def _run_compute(compute: Compute, data: Mapping[str, Array], known: Mapping[str, int]) -> None:
    """As its code would, but for the order of sums. `data` is flat; `known` has the counters."""
    extents = {name: n for name, n in compute.extents.items() if name not in known}
    deciding = next((name for name in extents for n in extents.values() if name in n.free), None)
    if deciding:
        for value in range(extents[deciding].evaluate(known)):
            _run_compute(compute, data, {**known, deciding: value})
        return
    if compute.row and (picked := compute.result.picked):
        row = data[compute.row.buffer.name][compute.row.address.evaluate(known)]
        start, name = (
            int(row) * picked.stride if 0 <= row < picked.rows else 0,
            compute.result.buffer.name,
        )
        data = {**data, name: data[name][start:]}
    shape = tuple(extent.evaluate(known) for extent in extents.values())
    at = {name: np.asarray(value) for name, value in known.items()}
    at |= dict(zip(extents, grid(shape), strict=True))
    values = np.broadcast_to(_values(compute, at, shape, _reader(compute, data)), shape)
    places = np.broadcast_to(index_values(compute.result.address, at), shape)
    if (dtype := compute.result.buffer.dtype) in (DType.I32, DType.I64):
        beyond = float(dtype.integers.stop)  # to which float32 rounds the largest integers
        values = np.where(values == beyond, np.nextafter(beyond, 0), np.float64(values))
    data[compute.result.buffer.name][places] = dtype.round(values)


def _reader(compute: Compute, data: Mapping[str, Array]) -> Tensors:
    buffers = {buffer.name: buffer for buffer in compute.sources}

    def read(name: str, index: tuple[Array, ...]) -> Array:
        strides = strides_of(Access(buffers[name], (Index(),) * len(index)).shape)
        places = sum(digit * stride for digit, stride in zip(index, strides, strict=True))
        return np.asarray(data[name].take(places, mode="clip"))  # padding reads outside

    return read


def _values(compute: Compute, at: dict[str, Array], shape: tuple[int, ...], read: Tensors) -> Array:
    if not (scan := compute.scan):
        return sample(compute.value, at, read, np.float32)

    def steps(term: Term) -> Array:
        along = at | {scan.variable: at[[*compute.extents][-1]]}
        return np.broadcast_to(sample(term, along, read, np.float32), shape)

    if isinstance(scan.body, Link):
        return linear_states(steps(scan.body.decay), steps(scan.body.drive), -1)
    return np.asarray(getattr(np, scan.function).accumulate(steps(scan.body), axis=-1))
