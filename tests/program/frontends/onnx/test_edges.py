"""Operators at the edges of their domains, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from support.onnx_nodes import agrees, on_plan, one_node, read
from support.onnx_plans import normal

from tilewright.program.errors import InputError
from tilewright.program.ir.operators import Gather

EXTREMES = np.float32([-np.inf, -3e38, -1e10, -0.25, 0.25, 0.75, 1, 3e9, 3e38, np.inf])


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_quantization_saturates(dtype):
    parameters = [np.float32(0.5), np.array(5, dtype)]
    agrees(*one_node("QuantizeLinear", 21, [EXTREMES], parameters))
    agrees(*one_node("QuantizeLinear", 21, [], [EXTREMES, *parameters]))


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((2,), {"axis": 0}), ((5,), {"axis": -1}), ((2, 3), {"axis": 1, "block_size": 2})],
)
def test_quantization_saturates_along_an_axis_and_in_blocks(shape, attributes):
    scales = np.abs(normal(*shape)) / 50
    zeros = np.arange(scales.size, dtype=np.int8).reshape(shape)
    agrees(*one_node("QuantizeLinear", 21, [EXTREMES.reshape(2, 5)], [scales, zeros], **attributes))


@pytest.mark.parametrize(("rank", "scale"), [(1, 0.5), (2, 0.5), (2, 1e-12)])
def test_a_quantized_convolution_rounds_ties_to_even_and_saturates(rank, scale):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 8, s, np.uint8) for s in [(1, 2, *[6] * rank), (3, 2, *[3] * rank)])
    weights = [w, np.float32([0.5, 0.25, 1]), np.uint8([4, 4, 4])]
    stored = [np.float32(0.5), np.uint8(3), *weights, np.float32(scale), np.uint8(101)]
    agrees(*one_node("QLinearConv", 10, [x], [*stored, np.int32([1, 2, 3])], pads=[1, 0] * rank))


def spoiled_image():
    x = normal(1, 4, 10, 11)
    x[0, 0, 4, 5], x[0, 1, 1, 1], x[0, 2, 9, 10], x[0, 3, 0, 8] = np.nan, np.nan, np.inf, -np.inf
    return x


def resize(scale, **attributes):
    scales = np.float32([1, 1, scale, scale])
    return one_node("Resize", 19, [spoiled_image()], [None, scales], **attributes)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizing_keeps_nan_and_infinity_local(mode):
    for scale, way in itertools.product([0.5, 1.5, 2], ["half_pixel", "align_corners"]):
        agrees(*resize(scale, mode=mode, coordinate_transformation_mode=way))
    agrees(*resize(0.5, mode=mode, antialias=1))


@pytest.mark.parametrize("scale", [0.5, 2, 4])
def test_resizing_by_a_whole_factor_needs_no_gather(scale):
    graph = agrees(*resize(scale, mode="linear")).program.graph
    assert not any(isinstance(node.operator, Gather) for node in graph.nodes)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_pools_with_automatic_padding_heed_ceil_mode(op_type):
    for padding, extent, stride in itertools.product(
        ["VALID", "SAME_UPPER", "SAME_LOWER"], [7, 8], [2, 3]
    ):
        settings = {"kernel_shape": [3], "strides": [stride], "auto_pad": padding, "ceil_mode": 1}
        agrees(*one_node(op_type, 19, [normal(1, 2, extent)], **settings))


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
def test_a_pool_that_leaves_elements_over_is_centred(padding):
    settings = {"kernel_shape": [2, 1], "strides": [4, 4], "auto_pad": padding}
    agrees(*one_node("AveragePool", 19, [normal(1, 1, 8, 8)], **settings))


def test_celu_takes_a_negative_alpha():
    agrees(*one_node("Celu", 12, [normal(9)], alpha=-2.0))


def test_attention_clears_a_query_without_keys_and_keeps_a_nan():
    query, other = normal(1, 1, 3, 4), normal(1, 1, 2, 4)
    query[0, 0, 0, 0], mask = np.nan, np.array([[1, 1], [0, 0], [1, 0]], bool)
    proto, inputs = one_node("Attention", 23, [query, other, other, mask])
    (y,) = on_plan(read(proto), list(inputs.values()))
    np.testing.assert_allclose(y[0, 0], [[np.nan] * 4, [0] * 4, other[0, 0, 0]])


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(("op_type", "axis"), [("GatherND", {}), ("GatherElements", {"axis": 1})])
def test_an_index_outside_its_own_axis_is_refused(op_type, axis, stored):
    x, picks = normal(4, 5), np.int64([[0, 5]])
    proto, inputs = one_node(op_type, 13, *(([x], [picks]) if stored else ([x, picks],)), **axis)
    with pytest.raises(InputError, match=r"index 5|sizes \[4, 5\]"):
        on_plan(read(proto), list(inputs.values()))
