"""Seeded random programs with comparisons, roundings, large constants and half-width dtypes, and
data on which they are hard to get right."""

import random
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from support.random_programs import DTYPES
from support.rounding_bounds import excesses

import tilewright

SIZES = (3, 8, 41, 64, 130)
OFFSETS = (0.1, 1, 3, 273.15, 1000, 2048, 101325, 1e6)
FACTORS = (0.1, 0.3, 3, 7, 10, 41, 60, 255, 1000)
THRESHOLDS = (0, 0, 0.1, 0.3, 1, 2.5, 60)
ELEMENTWISE = (
    "{x} - {offset}",
    "{x} + {offset}",
    "{x} * {factor}",
    "{x} / {factor}",
    "{x} + {y}",
    "{x} - {y}",
    "{x} * {y}",
    "{x} / {y}",
    "({x} - {offset}) + {y}",
    "({x} + 1) * {y}",
    "{x} * {x}",
    "np.maximum({x}, {threshold})",
    "np.tanh({x})",
    "np.exp(-np.abs({x}))",
    "np.sqrt(np.abs({x}))",
    "np.log(np.abs({x}) + 1)",
    "1 / (1 + np.exp(-{x}))",
)
JUMPS = (
    "np.where({x} {sign} {threshold}, {x}, 0)",
    "np.where({x} / {factor} {sign} 1, {y}, {x})",
    "np.where({x} * {factor} {sign} {y}, {x}, -{x})",
    "np.where({x} == {threshold}, 1, {x})",
    "np.where({x} > 0, {x}, 0.1 * {x})",
    "np.{rounding}({x} / {factor})",
    "np.{rounding}({x} * {factor})",
    "np.{rounding}({x})",
    "np.sign({x} - {threshold})",
    "{x} % {factor}",
    "{x} // {factor}",
    "np.where({x} / {x}.max(axis=1, keepdims=True) >= 1, {y}, 0)",
    "np.where({x} == {x}.max(axis=1, keepdims=True), {y}, 0)",
)
SUMS = (
    "{x} @ {w}",
    "{x} @ {w}",
    "({x} - {offset}) @ {w}",
    "({x} - {y}) @ {w}",
    "{x} @ {w} + {y} @ {w}",
    "{x} @ ({w} + {low})",
    "({x} @ {w}).{total}(axis={axis}, keepdims=True)",
    "({x} - {offset}).{total}(axis={axis}, keepdims=True)",
    "{x} - {x}.{extreme}(axis=1, keepdims=True)",
    "({x} / np.sqrt(({x} * {x}).mean(axis=1, keepdims=True) + 1e-3)) @ {w}",
    "{softmax}",
    "{softmax} @ {w}",
    "{x}.cumsum(axis={axis})",
)


class _Writer(dict):
    """Fills a template's fields, each with one value however often it occurs."""

    def __init__(self, seed):
        self.random, self.arguments, self.numbers = random.Random(seed), {}, []
        self.dtype = self.random.choice(("f32", "f32", "f16", "bf16"))
        self.rows, self.columns = self.random.choices(SIZES, k=2)

    def argument(self, *shape):
        self.arguments[name := f"a{len(self.arguments)}"] = shape
        return name

    def number(self, options):
        fitting = [n for n in options if self.dtype != "f16" or n < 6e4]
        self.numbers.append(self.random.choice(fitting))
        return self.numbers[-1]

    def __missing__(self, field):
        pick, rows, columns = self.random.choice, self.rows, self.columns
        exponential = "np.exp({x} - {x}.max(axis=1, keepdims=True))".format_map(self)
        self[field] = {
            "y": lambda: self.argument(
                *pick([(rows, columns), (rows, columns), (rows, 1)][: 2 + self.thin])
            ),
            "w": lambda: self.argument(columns, self.width),
            "low": lambda: f"{self.argument(columns, 2)} @ {self.argument(2, self.width)}",
            "offset": lambda: self.number(OFFSETS),
            "factor": lambda: self.number(FACTORS),
            "threshold": lambda: self.number(THRESHOLDS),
            "sign": lambda: pick(("<", "<=", ">", ">=")),
            "rounding": lambda: pick(("floor", "ceil", "rint")),
            "total": lambda: pick(("sum", "mean")),
            "extreme": lambda: pick(("max", "mean")),
            "axis": lambda: pick((0, 1)),
            "softmax": lambda: f"({exponential} / {exponential}.sum(axis=1, keepdims=True))",
        }[field]()
        return self[field]

    def step(self, x):
        template = self.random.choice(self.random.choice((ELEMENTWISE, JUMPS, SUMS)))
        self.clear()
        self["x"], self.width, self.thin = x, self.random.choice(SIZES), "@" not in template
        expression = template.format_map(self)
        self.columns = self.width if "@" in template else self.columns
        if "{total}" in template:
            self.rows, self.columns = (self.rows, 1) if self["axis"] else (1, self.columns)
        return expression


class Program(NamedTuple):
    source: str
    dtype: str
    shapes: list[tuple[int, ...]]
    numbers: list[float]


def hard_program(seed):
    writer, lines = _Writer(seed), []
    names = [writer.argument(writer.rows, writer.columns)]
    for number in range(writer.random.randint(1, 4)):
        lines.append(f"    t{number} = {writer.step(names[-1])}")
        names.append(f"t{number}")
    results = dict.fromkeys([names[-1], *writer.random.sample(names[1:], seed % 5 == 0)])
    typed = (f'{name}: "{writer.dtype}{list(shape)}"' for name, shape in writer.arguments.items())
    head = ["import numpy as np", f"def f({', '.join(typed)}):"]
    source = "\n".join([*head, *lines, f"    return {', '.join(results)}", ""])
    return Program(source, writer.dtype, [*writer.arguments.values()], writer.numbers)


def hard_data(program, seed):
    """Names, each with a value for every argument."""
    generator, dtype = np.random.default_rng(seed), DTYPES[program.dtype]

    def one_in(count, a, value):
        return np.where(generator.integers(count, size=a.shape) == 0, value, a)

    kinds = {
        "ordinary": lambda a: a,
        "of one sign": lambda a: np.abs(a) * 30,
        "whole": lambda a: np.rint(a * 40),
        "small": lambda a: a / 1000,
        "offset": lambda a: a + 300,
        "with spikes": lambda a: one_in(30, a, 2e4),
        "with constant rows": lambda a: np.rint(a[:, :1] * 9) + 0 * a,
        "with NaN": lambda a: one_in(a.size, a, np.nan),
    }
    for number in dict.fromkeys(filter(None, program.numbers)):
        kinds[f"near {number}"] = lambda a, n=number: (
            n * (1 + np.rint(a * 2) * np.spacing(dtype(1)).astype(float))
        )
        kinds[f"multiples of {number}"] = lambda a, n=number: np.rint(a * 20) * n
    for name, kind in kinds.items():
        for others_too in (False, True) if program.shapes[1:] else (False,):
            plain = [generator.standard_normal(shape) for shape in program.shapes]
            values = [kind(a) if others_too or not n else a for n, a in enumerate(plain)]
            with np.errstate(over="ignore"):
                yield name, [array.astype(dtype) for array in values]


class Outcome(NamedTuple):
    worst: float  # error, as a multiple of the bound
    data: str  # on which that was
    elements: int
    rewritten: bool


def judged(seed, target, **policy):
    program, scope = hard_program(seed), {}
    exec(program.source, scope)
    with TemporaryDirectory() as folder:
        (path := Path(folder, "f.py")).write_text(program.source)
        result = tilewright.optimize(path, target=target, cache=False, **policy)
    found = [
        (excesses(scope["f"], arrays, result(*arrays)), name)
        for name, arrays in hard_data(program, seed)
    ]
    worst, data = max((ratios.max(initial=0), name) for ratios, name in found)
    rewritten = any(kernel["rewrites"] for kernel in result.report.get("kernels", [result.report]))
    return Outcome(float(worst), data, sum(ratios.size for ratios, _ in found), rewritten)
