"""Seeded random kernels with every form of compute statement, and a way to run their C."""

import ctypes
import math
import random
from fractions import Fraction

import numpy as np

from tilewright.hardware.ir.kernel import Access, Buffer, Compute, Hints, Kernel, Loop
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index, least, total
from tilewright.program.ir.terms import (
    LINEAR,
    NOUGHT,
    Link,
    Position,
    Read,
    Reduction,
    apply,
    case,
    number,
)

DTYPES = [DType.F32] * 8 + [DType.BF16, DType.F16, DType.I32, DType.I8, DType.BOOL]
EXTREMES = ["add", "add", "maximum", "minimum"]


class Maker:
    """Values stay small integers, so any order of summing gives the same bits."""

    def __init__(self, seed, width):
        self.random, self.width = random.Random(seed), width
        self.most, self.arguments, self.terms = {}, [], []
        self.lanes = None

    def kernel(self):
        pick = self.random
        loops = {f"c{n}": pick.randint(1, 4) for n in range(pick.choice([0, 0, 1, 1, 2]))}
        self.most |= loops
        form = pick.choice(["map", "reduction", "reduction", "scan"])
        names = ["a", "b", "t"][pick.randint(0, 2 if form == "scan" else 3) :]
        reduced = ["i", "k"][pick.randint(0, 1) :] if form == "reduction" else []
        self.lanes = pick.choice([None, *names, *names, *reduced[-1:] * 2])
        tile = {name: size for name in names + reduced if (size := self.tile(name))}
        while math.prod(n // self.unit(v) for v, n in tile.items()) > 2 * self.width:
            del tile[pick.choice(list(tile))]
        known, extents = list(loops), {}
        for name in names:
            extents[name] = self.extent(name, [] if (form, name) == ("scan", "t") else known)
            known += [name] * (name != self.lanes and tile.get(name, 1) == 1)
        result = self.result([*loops, *names], list(loops))
        value = getattr(self, form)([*loops, *names], reduced, list(loops))
        if form != "scan" and pick.random() < 0.3:
            before = Read("out", result.index)
            value += case([Index.of(c) - 1 for c in list(loops)[:1]], before, NOUGHT)
        sources = tuple(b for b in (*self.arguments, result.buffer) if b.name in value.tensors)
        ahead = tuple(
            Access(buffer, (total(Index.of(v) * pick.choice([0, 1, 40]) for v in self.most) + 99,))
            for buffer in self.arguments[: pick.choice([0, 0, 1])]
        )
        body = (
            Compute(
                extents, result, value, sources, Hints(self.lanes, tile, pick.random() < 0.3, ahead)
            ),
        )
        parallel = pick.random() < 0.5
        for counter, trips in reversed(loops.items()):
            body = (Loop(counter, Index.of(trips), body, parallel),)
        return Kernel(tuple(self.arguments), (result.buffer,), body)

    def unit(self, name):
        return self.width if name == self.lanes else 1

    def tile(self, name):
        choices = [0, 1, 2, 3, 4] if name == self.lanes else [0, 0, 2, 3, 6, self.width, self.width]
        return self.unit(name) * self.random.choice(choices)

    def extent(self, name, known):
        pick = self.random
        size = pick.randint(1, 5 * self.width if name == self.lanes else self.width + 5)
        extent = Index.of(size)
        if known and pick.random() < 0.6:
            other, step = pick.choice(known), pick.choice([1, 1, 2, 3, 5])
            falling = Index.of(other) * -step + (self.most[other] - 1) * step + pick.randint(1, 9)
            extent = pick.choice([least(extent, falling), falling, Index.of(other) * step + 1])
        self.most[name] = extent.bounds(self.most)[1]
        return extent

    def result(self, variables, counters):
        """Each element is written once; some are not written at all."""
        order = (
            self.random.sample(variables, len(variables))
            if self.random.random() < 0.5
            else variables
        )
        steps = {v: self.random.choice([1, 1, 1, 1, 1, -1, 2]) for v in order}
        index = [Index.of(v) * steps[v] + (self.most[v] - 1) * (steps[v] < 0) for v in order]
        shape = tuple(self.most[v] * abs(steps[v]) for v in order)
        return Access(Buffer("out", "main", self.random.choice(DTYPES), shape), tuple(index))

    def affine(self, variables, factors):
        parts = [Index.of(v) * self.random.choice(factors) for v in variables]
        if "c0" in variables and self.random.random() < 0.2:
            parts.append((Index.of("c0") - 2) // self.random.choice([2, 3]))
        return total(parts)

    def read(self, variables):
        """Its buffer ends where the read does, and padding cuts more off."""
        pick = self.random
        address = self.affine(variables, [0, 0, 1, 1, 1, 1, -1, 2, 19, 37])
        low, high = address.bounds(self.most)
        padded = address.parts and pick.random() < 0.3
        if padded:
            low, high = sorted(pick.randint(low, high) for _ in range(2))
        name, address = f"x{len(self.arguments)}", address - low
        self.arguments.append(Buffer(name, "main", pick.choice(DTYPES), (high - low + 1,)))
        guards = [address, -address + (high - low)] if padded else []
        guards += self.guards(variables) if pick.random() < 0.15 else []
        return case(guards, Read(name, (address,)), number(pick.choice([0, 0, -2])))

    def guards(self, variables):
        guard = self.affine(variables, [0, 1, -1, 2, -3])
        return [guard - self.random.randint(*guard.bounds(self.most))]

    def term(self, variables, depth):
        pick, kind = self.random, self.random.random()
        shared = [term for term in self.terms if term.free <= set(variables)]
        if shared and kind < 0.1:
            return pick.choice(shared)
        if depth == 0 or kind < 0.3:
            made = self.leaf(variables)
        elif kind < 0.4:
            guards = self.guards([v for v in variables if v != self.lanes])
            made = case(guards, self.term(variables, depth - 1), self.term(variables, depth - 1))
        else:
            made = self.combined(self.term(variables, depth - 1), self.term(variables, depth - 1))
        self.terms.append(made)
        return made

    def leaf(self, variables):
        kind = self.random.random()
        index = self.affine(variables, [0, 0, 1, -1])
        if kind < 0.1 and index.parts:
            return apply("minimum", apply("maximum", Position(index), number(-9)), number(9))
        return number(self.random.randint(-3, 3)) if kind < 0.2 else self.read(variables)

    def combined(self, a, b):
        choices = [a + b, a - b, -a + b, a * b, apply("maximum", a, b), apply("minimum", -a, b)]
        choices += [
            apply("where", apply("less", a, b), b, a + 1),
            a * 4 / apply("maximum", apply("less", b, a) * 4, number(2)),
        ]
        return self.random.choice(choices)

    def map(self, variables, reduced, counters):
        return self.term(variables, 2)

    def reduction(self, variables, reduced, counters):
        pick, ends = self.random, {}
        for name in reduced:
            start = self.affine(counters[1:], [0, 1]) + pick.choice([0, 0, 3])
            ends[name] = start, start + self.extent(name, counters)
            self.most[name] = ends[name][1].bounds(self.most)[1]
        value = self.term(variables + reduced, pick.randint(0, 1)) * self.leaf(variables + reduced)
        value, function = value + pick.choice([0, 0, 1]), pick.choice(EXTREMES)
        for name in reversed(reduced):
            value = Reduction(function, name, *ends[name], value)
        if pick.random() < 0.3:  # heavy enough to be printed as a loop
            value += apply("less", apply("sin", value * number(Fraction(1, 3))), number(2))
        return self.combined(value, self.leaf(variables)) + value * pick.choice([0, 1])

    def scan(self, variables, reduced, counters):
        self.most["k"], lanes = self.most["t"], self.lanes
        self.lanes = "k" if lanes == "t" else lanes
        inside = [*variables[:-1], "k"]
        function, body = self.random.choice([*EXTREMES, LINEAR, LINEAR]), self.term(inside, 1)
        if function == LINEAR:
            decay = apply("minimum", apply("maximum", self.leaf(inside), number(-1)), number(1))
            body = Link(decay, body, NOUGHT)
        self.lanes = lanes
        return Reduction(function, "k", ZERO, Index.of("t") + 1, body)


def random_kernel(seed, width):
    """It first fills its result, so that what the compute statement must not write is compared
    too."""
    kernel = Maker(seed, width).kernel()
    (out,) = kernel.results
    fill = Compute(
        {"n": Index.of(math.prod(out.shape))},
        Access(out, (Index.of("n"),)),
        number(1),
        (),
        Hints("n"),
    )
    return Kernel(kernel.arguments, kernel.results, (fill, *kernel.body))


def small_integers(kernel, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(-3, 4, b.shape).astype(b.dtype.numpy) for b in kernel.arguments]


def run(library, number, kernel, arrays, workspace_bytes, threads=2, marks=None):
    """The results of `tw_kernel_<number>`. They and the workspace begin full of set bits."""
    results = [np.empty(buffer.shape, buffer.dtype.numpy) for buffer in kernel.results]
    for result in results:
        result.reshape(-1).view(np.uint8)[:] = 255
    workspace = np.full(workspace_bytes + 128, 255, np.uint8)
    start = -workspace.ctypes.data % 64
    tensors = (ctypes.c_void_p * (len(arrays) + len(results)))(
        *(array.ctypes.data for array in (*arrays, *results))
    )
    function = getattr(ctypes.CDLL(str(library)), f"tw_kernel_{number}")
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
    function(
        tensors,
        workspace.ctypes.data + start,
        threads,
        None if marks is None else marks.ctypes.data,
    )
    assert (workspace[:start] == 255).all() and (workspace[start + workspace_bytes :] == 255).all()
    return results
