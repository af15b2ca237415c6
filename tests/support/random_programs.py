"""Seeded random NumPy programs with awkward sizes, and their values under real NumPy."""

import random

import ml_dtypes
import numpy as np

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}
SIZES = (1, 2, 3, 7, 31, 64, 127, 129, 200, 257, 515)
MIXES = (("f32",), ("f32",), ("bf16",), ("f32", "bf16", "f16"))
UNARY = (
    "np.tanh({0})",
    "np.abs({0})",
    "np.maximum({0}, 0)",
    "(-{0})",
    "({0} * 0.5 + 1)",
    "np.exp(-np.abs({0}))",
    "np.sqrt({0} * {0} + 1)",
    "np.log(np.abs({0}) + 1)",
    "(1 / (1 + np.exp(-{0})))",
    "np.clip({0}, -1, 1)",
    "np.where({0} > 0, {0}, 0.1 * {0})",
)
BINARY = (
    "({0} + {1})",
    "({0} - {1})",
    "({0} * {1})",
    "np.maximum({0}, {1})",
    "np.minimum({0}, {1})",
    "({0} / (np.abs({1}) + 1))",
)


class Writer:
    def __init__(self, seed, dtypes, sizes):
        self.random, self.sizes = random.Random(seed), sizes
        self.dtypes = self.random.choice(dtypes)
        self.arguments, self.lines, self.shapes = {}, [], {}

    def size(self, room):
        return self.random.choice([size for size in self.sizes if size <= max(room, 3)])

    def argument(self, shape):
        name = f"x{len(self.arguments)}"
        self.arguments[name] = self.random.choice(self.dtypes), tuple(shape)
        self.shapes[name] = tuple(shape)
        return name

    def assign(self, expression):
        name = f"t{len(self.lines)}"
        zeros = {known: np.zeros(shape, np.float32) for known, shape in self.shapes.items()}
        self.shapes[name] = np.shape(eval(expression, {"np": np}, zeros))
        self.lines.append(f"    {name} = {expression}")
        return name

    def source(self, results):
        parameters = (f'{name}: "{d}{list(shape)}"' for name, (d, shape) in self.arguments.items())
        lines = ["import numpy as np", f"def f({', '.join(parameters)}):", *self.lines]
        return "\n".join([*lines, f"    return {', '.join(results)}", ""])

    def partner(self, shape):
        def fits(other):
            pairs = zip(reversed(other), reversed(shape), strict=False)
            return len(other) <= len(shape) and all(a in (1, b) for a, b in pairs)

        if self.random.random() < 0.5:
            return self.random.choice([name for name, other in self.shapes.items() if fits(other)])
        broadcast = [1 if self.random.random() < 0.25 else size for size in shape]
        return self.argument(broadcast[self.random.randrange(len(shape) + 1) // 2 :])

    def step(self, x):
        shape, pick = self.shapes[x], self.random.choice
        options = [
            lambda: pick(UNARY).format(x),
            lambda: pick(BINARY).format(*self.random.sample([x, self.partner(shape)], 2)),
        ] * 3
        if not shape:
            return pick(options)()
        axis = self.random.randrange(len(shape))
        before, extent = ":, " * axis, shape[axis]
        widths = [
            (pick((0, 1, 2)), pick((0, 3))) if a == axis else (0, 0) for a in range(len(shape))
        ]

        def product():
            columns = self.size(60_000 // np.prod(shape[:-1], dtype=int))
            if self.random.random() < 0.3:
                return f"{x} @ {self.argument((columns, shape[-1]))}.T / {shape[-1]}"
            return f"{x} @ {self.argument((shape[-1], columns))} / {shape[-1]}"

        options += [product] * 2 + [
            lambda: f"{x}.{pick(('mean', 'max', 'min'))}({axis}, keepdims={pick((True, False))})",
            lambda: f"{x} - np.{pick(('mean', 'max'))}({x}, axis={axis}, keepdims=True)",
            lambda: f"np.transpose({x}, {self.random.sample(range(len(shape)), len(shape))})",
            lambda: f"{x}[{before}{self.random.randrange(extent)}::{pick((1, 2, -1))}]",
            lambda: f"np.concatenate([{x}, {pick(UNARY).format(x)}], axis={axis})",
            lambda: f"np.pad({x}, {widths})",
            lambda: f"{x}.reshape({pick((extent, 1))}, -1)",
            lambda: f"np.cumsum({x}, axis={axis}) / {extent}",
            lambda: f"np.tril({x})" if len(shape) > 1 else f"{x} * np.arange({extent}) / {extent}",
        ]
        return pick(options)()


class VariedWriter(Writer):
    """Adds batched products, sums and scans of any kind, masks, and joins of separate tensors."""

    def step(self, x):
        shape, pick = self.shapes[x], self.random.choice
        if not shape or self.random.random() < 0.6:
            return super().step(x)
        axis, other = (self.random.randrange(len(shape)) for _ in range(2))
        extent, room = shape[axis], 60_000 * shape[axis] // np.prod(shape, dtype=int)
        axes = tuple(sorted({axis, other}))

        def resized(size):
            return (*shape[:axis], size, *shape[axis + 1 :])

        def positions(axis):
            return f"np.arange({shape[axis]}).reshape({(-1, *[1] * (len(shape) - axis - 1))})"

        def mask():
            if axis == other:
                return f"{positions(axis)} <= {self.random.randrange(extent)}"
            return f"{positions(axis)} <= {positions(other)} + {pick((0, 1))}"

        def contraction():
            own = "abc"[: len(shape)]
            batch = [a for a in range(len(shape)) if a != axis and self.random.random() < 0.6][:1]
            sizes = {own[a]: shape[a] for a in (*batch, axis)} | {"z": self.size(min(room, 257))}
            labels = "".join(self.random.sample(list(sizes), len(sizes)))
            factor = self.argument([sizes[label] for label in labels])
            result = own.replace(own[axis], "z")
            return f"np.einsum('{own},{labels}->{result}', {x}, {factor}) / {extent}"

        return pick(
            [contraction] * 3
            + [
                lambda: f"{x}.sum(axis={axes}, keepdims={pick((True, False))}) / {extent}",
                lambda: f"np.exp({x} - {x}.max(axis={axis}, keepdims=True))",
                lambda: f"np.{pick(('maximum', 'minimum'))}.accumulate({x}, axis={axis})",
                lambda: f"np.where({mask()}, {x}, {pick((0, -2.5))})",
                lambda: f"np.where({mask()}, {x}, -np.inf).max(axis={axis})",
                lambda: f"np.concatenate([{self.argument(resized(self.size(room)))}, {x}], {axis})",
            ]
        )()


def varied_program(seed):
    """The source of 2 to 12 steps of every kind, with up to three results."""
    writer, shape = VariedWriter(seed, MIXES, SIZES), []
    for _ in range(writer.random.choice((1, 2, 2, 3, 3))):
        shape.append(writer.size(60_000 // np.prod(shape, dtype=int)))
    names = [writer.argument(shape)]
    for _ in range(writer.random.randint(2, 12)):
        names.append(writer.assign(writer.step(names[-1])))
    more = min(writer.random.choice((0, 0, 1, 2)), len(names) - 2)
    return writer.source([names[-1], *writer.random.sample(names[1:-1], more)])


def random_program(seed, dtypes=MIXES, sizes=SIZES):
    """Its source, and the dtype and shape of each argument."""
    writer, shape = Writer(seed, dtypes, sizes), []
    for _ in range(writer.random.choice((1, 2, 2, 2, 3))):
        shape.append(writer.size(60_000 // np.prod(shape, dtype=int)))
    names = [writer.argument(shape)]
    for _ in range(writer.random.randint(2, 7)):
        names.append(writer.assign(writer.step(names[-1])))
    results = [names[-1], *writer.random.sample(names[:-1], writer.random.random() < 0.2)]
    return writer.source(results), writer.arguments
