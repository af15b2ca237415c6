"""The quantised operators as proved kernels on the processor, against ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_nodes import one_node
from support.onnx_plans import normal, oracle

import tilewright

RNG = np.random.default_rng(0)
f32, u8, i8 = np.float32, np.uint8, np.int8


def drawn(dtype, *shape):
    """Signed values have 7 bits: without VNNI, ONNX Runtime's sums of pairs saturate."""
    return RNG.integers(*((0, 256) if dtype is u8 else (-64, 64)), shape).astype(dtype)


def scales(*shape):
    return f32(RNG.uniform(0.01, 0.1, shape))


TIES = f32([[*np.arange(-9, 9) / 4, -1e9, 1e9, 63.6, -0.0]] * 3)
IMAGE, FILTER = drawn(u8, 1, 4, 7, 9), drawn(i8, 6, 4, 3, 3)
NODES = {
    "ties": ("QuantizeLinear", [TIES], [f32(0.5), i8(3)], {}),
    "by_channel": ("QuantizeLinear", [normal(5, 19)], [scales(19), drawn(u8, 19)], {}),
    "by_block": (
        "DequantizeLinear",
        [drawn(i8, 5, 19)],
        [scales(5, 3), drawn(i8, 5, 3)],
        {"block_size": 8},
    ),
    "dynamic": ("DynamicQuantizeLinear", [normal(7, 37)], [], {"outputs": 3}),
    "dynamic_zeros": ("DynamicQuantizeLinear", [normal(7, 37) * 0], [], {"outputs": 3}),
    "integers": (
        "MatMulInteger",
        [drawn(u8, 2, 9, 72)],
        [drawn(i8, 72, 48), u8(131), drawn(i8, 48)],
        {},
    ),
    "linear": (
        "QLinearMatMul",
        [drawn(u8, 9, 30)],
        [f32(0.02), u8(120), drawn(i8, 30, 21), scales(21), i8([0] * 21), f32(0.4), u8(99)],
        {},
    ),
    "windows": ("ConvInteger", [IMAGE], [drawn(u8, 6, 4, 3, 3), u8(7), u8(90)], {"pads": [1] * 4}),
    "linear_windows": (
        "QLinearConv",
        [IMAGE],
        [f32(0.02), u8(120), FILTER, scales(6), i8([0] * 6), f32(0.4), u8(99), np.int32([999] * 6)],
        {"pads": [1] * 4, "strides": [2, 1]},
    ),
    "nibbles": (
        "com.microsoft.MatMulNBits",
        [normal(5, 80)],
        [drawn(u8, 37, 3, 16), scales(37 * 3), drawn(u8, 37 * 2)],
        {"K": 80, "N": 37, "bits": 4, "block_size": 32},
    ),
}


@pytest.mark.parametrize("name", NODES)
def test_a_quantised_operator_is_a_kernel_with_onnx_runtimes_results(tmp_path, name):
    op_type, data, stored, attributes = NODES[name]
    proto, inputs = one_node(op_type, 21, data, stored, **attributes)
    (path := tmp_path / "node.onnx").write_bytes(proto.SerializeToString())
    result = tilewright.optimize(path, target="cpu", strategy="heuristic", cache=False)
    assert not result.report["host_ops"]
    found = result(**inputs)
    found = found if isinstance(found, tuple) else [found]
    for one, wanted in zip(found, oracle(path, inputs), strict=True):
        assert one.dtype == wanted.dtype
        np.testing.assert_allclose(one, wanted, *[1e-5 * (wanted.dtype == f32)] * 2)
