"""Every kind of convolution against torch."""

import numpy as np
import pytest
from support.convolution_cases import KINDS, F, case, largest_error, normal
from support.torches import torch

from tilewright import ops
from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.json_graph import dump_program, load_program


@pytest.mark.parametrize("gradients", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_matches_its_oracle(kind, gradients):
    for seed in range(4):
        source, arguments, expected = case(kind, seed, most=2).example(gradients)
        found = interpret(read_source(source).graph, list(arguments.values()))
        assert largest_error(found, expected) < 1e-9, source


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_works_on_plain_arrays(kind):
    drawn = case(kind, 1)
    _, arguments, expected = drawn.example(gradients=False)
    found = getattr(ops, drawn.function)(**arguments, **drawn.options)
    assert found.dtype == np.float32 and largest_error([found], expected) < 1e-6


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ((3, 3), {"stride": 2, "padding": 1, "output_padding": 1}),
        ((1, 5), {"stride": 3}),
        ((3, 2), {"stride": (2, 3), "dilation": 2}),
        ((4, 4), {"stride": 2, "padding": 1}),
    ],
)
def test_a_transposed_convolution_keeps_a_nan_within_its_kernel(kernel, options):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, 1, 2, 6, 7), normal(rng, 2, 3, *kernel)
    x[0, 0, 1, 1], x[0, 1, 4, 5] = np.nan, np.inf
    expected = F.conv_transpose2d(
        torch.tensor(x).double(), torch.tensor(weight).double(), **options
    )
    np.testing.assert_allclose(ops.conv_transpose(x, weight, **options), expected, atol=1e-5)


def test_a_transposed_convolution_of_very_many_phases_matches_torch():
    rng, options = np.random.default_rng(0), {"stride": 17, "dilation": (1, 2)}
    x, weight = normal(rng, 1, 1, 2, 3), normal(rng, 1, 1, 18, 17)
    expected = F.conv_transpose2d(torch.tensor(x), torch.tensor(weight), **options)
    np.testing.assert_allclose(ops.conv_transpose(x, weight, **options), expected, atol=1e-5)


def test_a_graph_with_scatters_survives_json():
    source, _, _ = case("modulated", 0).example(gradients=True)
    written = dump_program(read := read_source(source))
    assert any(node["op"] == "scatter" for node in written["nodes"])
    assert load_program(written).graph == read.graph


def test_same_padding_keeps_the_size_over_the_stride():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, 1, 2, 7, 6), normal(rng, 2, 2, 4, 3)
    expected = F.conv2d(F.pad(torch.tensor(x), (1, 1, 1, 2)), torch.tensor(weight)).numpy()
    np.testing.assert_allclose(ops.conv(x, weight, padding="same"), expected, atol=1e-5)
    assert ops.conv(x, weight, stride=2, padding="same").shape == (1, 2, 4, 3)
    assert ops.conv(x, weight, padding="valid").shape == (1, 2, 4, 4)
    assert ops.conv_transpose(x, weight, stride=(2, 5), padding="same").shape == (1, 2, 14, 30)
