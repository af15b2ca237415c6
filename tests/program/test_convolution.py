import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tilewright import ops

SEEDS = range(24)


def drawn(seed):
    """Awkward arguments of a convolution: its input, its weight, and options that torch takes."""
    rng = np.random.default_rng(seed)
    rank, groups = seed % 3 + 1, int(rng.integers(1, 4))
    depth, width = rng.integers(1, 4, 2)
    kernel, stride, dilation = rng.integers(1, 4, (3, rank))
    extents = (kernel - 1) * dilation + rng.integers(1, 6, rank)
    x = rng.standard_normal((rng.integers(1, 3), groups * depth, *extents))
    weight = rng.standard_normal((groups * width, depth, *kernel))
    padding = rng.integers(0, 3, rank)
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    return rng, x, weight, {k: v.tolist() for k, v in options.items()} | {"groups": groups}


def by_torch(name, x, *tensors, **options):
    function = getattr(F, f"{name}{x.ndim - 2}d")
    return function(*map(torch.from_numpy, (x, *tensors)), **options).numpy()


def last(x):
    return np.moveaxis(x, 1, -1)


def same(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-10, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution_and_its_gradients_match_torch(seed):
    rng, x, weight, options = drawn(seed)
    bias = rng.standard_normal(len(weight))
    leaves = [torch.tensor(a, requires_grad=True) for a in (x, weight, bias)]
    y = getattr(F, f"conv{x.ndim - 2}d")(*leaves, **options)
    dy = rng.standard_normal(y.shape)
    y.backward(torch.from_numpy(dy))
    for order, more in ((np.asarray, options), (last, options | {"channels_last": True})):
        same(ops.conv(order(x), weight, bias, **more), order(y.detach().numpy()))
        dx = ops.conv_input_grad(order(x).shape, weight, order(dy), **more)
        same(dx, order(leaves[0].grad.numpy()))
        same(ops.conv_weight_grad(order(x), weight.shape, order(dy), **more), leaves[1].grad)


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution_matches_torch(seed):
    rng, x, weight, options = drawn(seed)
    y, bias = by_torch("conv", x, weight, **options), rng.standard_normal(x.shape[1])
    options["output_padding"] = [stride - 1 for stride in options["stride"]]
    expected = by_torch("conv_transpose", y, weight, bias, **options)
    same(ops.conv_transpose(y, weight, bias, **options), expected)
    same(ops.conv_transpose(last(y), weight, bias, **options, channels_last=True), last(expected))


@pytest.mark.parametrize("seed", SEEDS)
def test_pools_match_torch(seed):
    rng, x, weight, given = drawn(seed)
    kernel = weight.shape[2:]
    options = {"kernel_size": kernel, "stride": given["stride"], "ceil_mode": seed % 2 == 0}
    options["padding"] = [int(rng.integers(0, taps // 2 + 1)) for taps in kernel]
    for name, more in (
        ("max_pool", {"dilation": given["dilation"]}),
        ("avg_pool", {"count_include_pad": seed % 4 < 2}),
    ):
        expected, pool = by_torch(name, x, **options, **more), getattr(ops, name)
        same(pool(x, **options, **more), expected)
        same(pool(last(x), **options, **more, channels_last=True), last(expected))
