import numpy as np
import pytest

from tilewright import InputError, ops
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.dtypes import DType


def program(arguments, result):
    return read_source(f"from tilewright import ops\ndef f({arguments}):\n    return {result}")


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    arguments = 'x: "f32[1, 3, 50, 50]", w: "f32[3, 5, 4, 4]"'
    graph = program(arguments, "ops.conv_transpose(x, w, stride=2)").graph
    assert sum(node.multiply_adds for node in graph.nodes) == 3 * 5 * 4 * 4 * 51 * 51


def test_int8_is_summed_in_int32():
    x, weight = np.full((1, 9, 5), -128, np.int8), np.full((2, 9, 3), 127, np.int8)
    expected = np.full((1, 2, 3), -128 * 127 * 27, np.int32)
    np.testing.assert_array_equal(ops.conv(x, weight), expected, strict=True)
    np.testing.assert_array_equal(ops.max_pool(x, 3, 1, 1), x, strict=True)
    graph = program('x: "i8[1, 9, 5]", w: "i8[2, 9, 3]"', "ops.conv(x, w)").graph
    assert graph.outputs[0].dtype is DType.I32


def test_samples_that_are_far_outside_are_zero():
    x, weight = np.ones((1, 1, 4, 4), np.float32), np.ones((1, 1, 1, 1), np.float32)
    offset = np.resize(np.float32([1e30, -1e30, 2**31, -(2**31), 40]), (1, 2, 4, 4))
    assert not ops.deform_conv(x, offset, weight).any()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("conv(x[0, 0], w)", "`x[None]` adds a batch axis"),
        ("conv(x, w[0])", "Give the weight 4 axes"),
        ("conv(x, w, groups=2)", "has 4 channels, and the weight takes 8"),
        ("conv(x.transpose(0, 2, 3, 1), w)", "`channels_last=True`"),
        ("conv(x, w[:, :1], groups=4)", "6 filters do not make 4 groups"),
        ("conv(x, w, w[0, :, 0, 0])", "`bias` is f32[4], and must have the shape [6]"),
        ("conv(x, w, dilation=5)", "a window of 11 does not fit an axis of 9"),
        ("conv(x, w, stride=(1, 0))", "`stride` cannot be (1, 0)"),
        ("conv(x, w, stride=1.5)", "`stride` cannot be 1.5"),
        ("conv(x, w, padding='full')", '"same", "valid"'),
        ("conv(x, w, padding=(1, 1, 1, 1))", "`(before, after)`"),
        ("conv(x, w, strides=2)", "`stride`"),
        ("conv(x)", "'weight'"),
        ("conv_transpose(x, w[:4], padding=6)", "leaves nothing"),
        ("conv_input_grad(x.shape, w, x)", "must have the shape [2, 6, 7, 6]"),
        ("local_conv(x, w.reshape(2, 1, 3, 4, 3, 3))", "7 does not make 2 equal regions"),
        ("batch_conv(x, w[None])", "must have the shape [2, 6, 4, 3, 3]"),
        ("masked_conv(x, w, x[0, 0])", "must have the shape [7, 6]"),
        ("deform_conv(x, x, w)", "must have the shape [2, 18, 7, 6]"),
        ("max_pool(x, 2, padding=2)", "holds a whole window"),
    ],
)
def test_a_bad_call_is_refused_at_its_place_with_advice(call, words):
    with pytest.raises(InputError) as error:
        program('x: "f32[2, 4, 9, 8]", w: "f32[6, 4, 3, 3]"', f"ops.{call}")
    assert words in str(error.value) and error.value.place.line == 3
