"""Seeded, awkward cases of every kind of convolution, each with an oracle written in torch."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from support.torches import torch

F = torch.nn.functional


@dataclass
class Case:
    """`ops.function(**tensors, **options)`. The oracle takes the tensors, channels first."""

    function: str
    tensors: dict[str, np.ndarray]
    options: dict[str, object]
    oracle: Callable[..., torch.Tensor]
    images: tuple[str, ...] = ("x",)  # the tensors that `channels_last` applies to
    gives_image: bool = True

    def laid_out(self, array, is_image):
        last = is_image and self.options.get("channels_last")
        return np.ascontiguousarray(np.moveaxis(array, 1, -1)) if last else array

    def example(self, gradients):
        """The source of a program, its arguments and its results, which may be the gradients."""
        leaves = {name: torch.tensor(array) for name, array in self.tensors.items()}
        wrt = [name for name, leaf in leaves.items() if leaf.is_floating_point()]
        leaves |= {name: leaves[name].double().requires_grad_() for name in wrt}
        result = self.oracle(**leaves)
        given = {n: self.laid_out(a, n in self.images) for n, a in self.tensors.items()}
        words = [f"{n}={n}" for n in given] + [f"{n}={v!r}" for n, v in self.options.items()]
        body = f"ops.{self.function}({', '.join(words)})"
        expected = [self.laid_out(result.detach().numpy(), self.gives_image)]
        if gradients:
            dy = normal(np.random.default_rng(0), *result.shape)
            result.backward(torch.from_numpy(dy))
            given["dy"], names = self.laid_out(dy, self.gives_image), ", ".join(wrt)
            loss = f"lambda {names}: ({body} * dy).sum()"
            body = f"ops.grad({loss}, {tuple(range(len(wrt)))})({names})"
            expected = [self.laid_out(leaves[n].grad.numpy(), n in self.images) for n in wrt]
        types = ", ".join(f'{n}: "{a.dtype}{list(a.shape)}"' for n, a in given.items())
        source = f"from tilewright import ops\n\n\ndef f({types}):\n    return {body}\n"
        return source, given, expected


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


class Draw:
    """The sizes and options of a convolution. `most` bounds its channels and its output's sides."""

    def __init__(self, seed, most, rank=None):
        self.rng = rng = np.random.default_rng(seed)
        self.rank = rank = rank or (2, 1, 3, 2)[seed % 4]
        self.batch, self.groups = self.integer(1, 3), int(rng.choice([1, 1, 2, 3]))
        self.depth, self.width = self.integer(1, most), self.integer(1, most)
        self.channels, self.filters = self.groups * self.depth, self.groups * self.width
        self.kernel, self.stride = self.integers(1, 6 - rank), self.integers(1, 3)
        self.dilation = self.integers(1, 2 if seed % 3 == 2 else 1)
        self.padding = [(self.integer(0, 2), self.integer(0, 2)) for _ in range(rank)]
        side = max(round(most ** (2 / max(rank, 1.5))), 2)
        spans = [(taps - 1) * d + 1 for taps, d in zip(self.kernel, self.dilation, strict=True)]
        self.extents = [span + self.integer(1, side) for span in spans]
        self.order = {"channels_last": True} if seed % 5 in (1, 3) else {}
        self.steps = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        self.options = self.steps | {"padding": self.padding} | self.order
        self.x = normal(rng, self.batch, self.channels, *self.extents)
        self.weight, self.bias = self.weights(), normal(rng, self.filters)
        self.output = self.conv(torch.tensor(self.x), torch.tensor(self.weight)).shape

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def integers(self, low, high):
        return [self.integer(low, high) for _ in range(self.rank)]

    def weights(self, *lead):
        return normal(self.rng, *lead, self.filters, self.depth, *self.kernel)

    def torch(self, name):
        return getattr(F, f"{name}{self.rank}d")

    def conv(self, x, weight, bias=None):
        widths = [width for pair in reversed(self.padding) for width in pair]
        return self.torch("conv")(F.pad(x, widths), weight, bias, **self.steps)

    def tensors(self, **others):
        return {"x": self.x, "weight": self.weight, "bias": self.bias} | others


def plain(d):
    return Case("conv", d.tensors(), d.options, d.conv)


def depthwise(d):
    d.steps["groups"] = d.options["groups"] = d.channels
    weight = normal(d.rng, d.channels, 1, *d.kernel)
    return Case("conv", {"x": d.x, "weight": weight}, d.options, d.conv)


def transposed(d):
    padding = [d.integer(0, (taps - 1) // 2) for taps in d.kernel]
    extra = [d.integer(0, stride - 1) for stride in d.stride]
    options = d.steps | {"padding": padding, "output_padding": extra}
    tensors = d.tensors(x=normal(d.rng, *d.output), bias=normal(d.rng, d.channels))

    def oracle(x, weight, bias):
        return d.torch("conv_transpose")(x, weight, bias, **options)

    return Case("conv_transpose", tensors, options | d.order, oracle)


def _pulled_back(function, like, grad_output):
    zeros = torch.zeros(like.shape, dtype=torch.float64, requires_grad=True)
    return torch.autograd.grad(function(zeros), zeros, grad_output, create_graph=True)[0]


def input_grad(d):
    def oracle(weight, grad_output):
        return _pulled_back(lambda x: d.conv(x, weight), d.x, grad_output)

    shape = np.moveaxis(d.x, 1, -1).shape if d.order else d.x.shape
    tensors = {"weight": d.weight, "grad_output": normal(d.rng, *d.output)}
    options = d.options | {"input_shape": shape}
    return Case("conv_input_grad", tensors, options, oracle, ("grad_output",))


def weight_grad(d):
    def oracle(x, grad_output):
        return _pulled_back(lambda weight: d.conv(x, weight), d.weight, grad_output)

    tensors = {"x": d.x, "grad_output": normal(d.rng, *d.output)}
    options = d.options | {"weight_shape": d.weight.shape}
    return Case("conv_weight_grad", tensors, options, oracle, tuple(tensors), gives_image=False)


def local(d):
    sides = d.output[2:]
    counts = [int(d.rng.choice([k for k in range(1, n + 1) if n % k == 0])) for n in sides]

    def oracle(x, weight, bias):
        result = torch.zeros(d.output, dtype=torch.float64)
        for region in itertools.product(*map(range, counts)):
            runs = zip(region, sides, counts, strict=True)
            part = ..., *(slice(at * n // k, (at + 1) * n // k) for at, n, k in runs)
            result[part] = d.conv(x, weight[region], bias)[part]
        return result

    return Case("local_conv", d.tensors(weight=d.weights(*counts)), d.options, oracle)


def per_sample(d):
    def oracle(x, weight, bias):
        return torch.cat([d.conv(x[n : n + 1], weight[n], bias) for n in range(len(x))])

    return Case("batch_conv", d.tensors(weight=d.weights(d.batch)), d.options, oracle)


def masked(d):
    def oracle(x, weight, bias, mask):
        return d.conv(x, weight, bias) * mask.reshape(-1, 1, *d.output[2:])

    mask = d.rng.random((d.batch,) * d.integer(0, 1) + d.output[2:]) < 0.6
    return Case("masked_conv", d.tensors(mask=mask), d.options, oracle)


def _interpolated(x, points):
    """`x` at `points[batch, rank, *output]`, by torch's own sampler, which works in volumes."""
    spare = (1,) * (5 - x.ndim)
    volume = x.reshape(*x.shape[:2], *spare, *x.shape[2:])
    scaled = [(2 * points[:, axis] + 1) / n - 1 for axis, n in enumerate(x.shape[2:])]
    grid = torch.stack([*reversed(scaled), *[torch.zeros_like(scaled[0])] * len(spare)], -1)
    grid = grid.reshape(len(x), *spare, *grid.shape[1:])
    return F.grid_sample(volume, grid, align_corners=False).reshape(*x.shape[:2], *points.shape[2:])


def deformable(d, modulated=False):
    sets = int(d.rng.choice([n for n in (1, 2, 3) if d.channels % n == 0]))
    taps, sides = math.prod(d.kernel), d.output[2:]
    tensors = d.tensors(offset=2 * normal(d.rng, d.batch, sets * taps * d.rank, *sides))
    tensors |= {"mask": normal(d.rng, d.batch, sets * taps, *sides)} if modulated else {}

    def oracle(x, weight, bias, offset, mask=None):
        result = bias.reshape(-1, *[1] * d.rank)
        for number, tap in enumerate(itertools.product(*map(range, d.kernel))):
            axes = zip(sides, d.stride, tap, d.dilation, d.padding, strict=True)
            lines = [torch.arange(n) * s + k * gap - pad[0] for n, s, k, gap, pad in axes]
            grid, parts = torch.stack(torch.meshgrid(lines, indexing="ij")), []
            for group, channels in enumerate(x.chunk(sets, 1)):
                at = group * taps + number
                part = _interpolated(channels, grid + offset[:, at * d.rank : (at + 1) * d.rank])
                parts.append(part if mask is None else part * mask[:, at : at + 1])
            one = weight[(..., *(slice(k, k + 1) for k in tap))]
            result = result + d.torch("conv")(torch.cat(parts, 1), one, groups=d.groups)
        return result

    options = {name: value for name, value in d.options.items() if name != "groups"}
    return Case("deform_conv", tensors, options, oracle, ("x", "offset", "mask"))


def _pool(d, name, **options):
    options |= {"kernel_size": d.kernel, "stride": d.stride, "ceil_mode": bool(d.integer(0, 1))}
    options["padding"] = [d.integer(0, taps // 2) for taps in d.kernel]
    return Case(name, {"x": d.x}, options | d.order, lambda x: d.torch(name)(x, **options))


KINDS = {
    "plain": plain,
    "depthwise": depthwise,
    "transposed": transposed,
    "input_grad": input_grad,
    "weight_grad": weight_grad,
    "local": local,
    "per_sample": per_sample,
    "masked": masked,
    "deformable": deformable,
    "modulated": lambda d: deformable(d, modulated=True),
    "max_pool": lambda d: _pool(d, "max_pool", dilation=d.dilation),
    "avg_pool": lambda d: _pool(d, "avg_pool", count_include_pad=bool(d.integer(0, 1))),
}


def case(kind, seed, most=3, rank=None):
    return KINDS[kind](Draw(seed, most, rank))


def largest_error(found, expected):
    """Over all results, relative to each one's largest element."""
    assert [array.shape for array in found] == [array.shape for array in expected]
    pairs = zip(found, expected, strict=True)
    return float(np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in pairs]))
