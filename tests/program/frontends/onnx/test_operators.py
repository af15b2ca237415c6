"""Operators with drawn attributes against ONNX Runtime, and a part of the standard's own cases."""

from collections import Counter

import numpy as np
import pytest
from support.onnx_cases import check, collect
from support.onnx_nodes import agrees, from_text, on_interpreter, on_plan, one_node, read

from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.opaque import Host

DRAWS = 25
LAST, FIRST = np.iinfo(np.int64).max, np.iinfo(np.int64).min


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def ints(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def sliding(rng, kernel, dilated=True):
    rank = len(kernel)
    settings = {"strides": ints(rng, 1, 3, rank)}
    if rng.random() < 0.3:
        strides = np.minimum(settings["strides"], kernel).tolist()
        return {"strides": strides, "auto_pad": pick(rng, "SAME_UPPER", "SAME_LOWER", "VALID")}
    settings["pads"] = [int(rng.integers(k)) for k in kernel * 2]
    return settings | ({"dilations": ints(rng, 1, 2, rank)} if dilated else {})


def draw_conv(rng):
    kernel, (groups, depth, width) = ints(rng, 1, 3, pick(rng, 1, 2, 2, 3)), ints(rng, 1, 3, 3)
    x = normal(rng, pick(rng, 1, 2), groups * depth, *ints(rng, 5, 7, len(kernel)))
    weights = [normal(rng, groups * width, depth, *kernel), normal(rng, groups * width)]
    return one_node("Conv", 11, [x], weights, group=groups, **sliding(rng, kernel))


def draw_transposed_conv(rng):
    kernel, (groups, depth, width) = ints(rng, 1, 4, pick(rng, 1, 2)), ints(rng, 1, 3, 3)
    x, settings = (
        normal(rng, 2, groups * depth, *ints(rng, 4, 6, len(kernel))),
        sliding(rng, kernel),
    )
    if "pads" in settings:
        settings["output_padding"] = [int(rng.integers(s)) for s in settings["strides"]]
    weights = [normal(rng, groups * depth, width, *kernel), normal(rng, groups * width)]
    return one_node("ConvTranspose", 11, [x], weights, group=groups, **settings)


def draw_deformable_conv(rng):
    kernel, (groups, sets, width) = ints(rng, 1, 3, 2), ints(rng, 1, 2, 3)
    x, taps = normal(rng, 2, groups * sets, *ints(rng, 5, 7, 2)), kernel[0] * kernel[1]
    strides, gaps, pads = ints(rng, 1, 2, 2), ints(rng, 1, 2, 2), ints(rng, 0, 2, 4)
    reach = np.add(x.shape[2:], pads[:2]) + pads[2:] - np.subtract(kernel, 1) * gaps
    sides = (reach - 1) // strides + 1
    offset, mask = 2 * normal(rng, 2, sets * taps * 2, *sides), normal(rng, 2, sets * taps, *sides)
    operands = [x, normal(rng, groups * width, sets, *kernel), offset, normal(rng, groups * width)]
    settings = {"strides": strides, "dilations": gaps, "pads": pads, "offset_group": sets}
    return one_node("DeformConv", 19, [*operands, pick(rng, mask, None)], group=groups, **settings)


def draw_pool(rng):
    kernel, op_type = ints(rng, 1, 3, pick(rng, 1, 2, 3)), pick(rng, "MaxPool", "AveragePool")
    settings = sliding(rng, kernel, dilated=op_type == "MaxPool") | {"kernel_shape": kernel}
    settings |= {"ceil_mode": pick(rng, 0, 1)}
    settings |= {"count_include_pad": pick(rng, 0, 1)} if op_type == "AveragePool" else {}
    if op_type == "MaxPool":
        settings |= {"outputs": pick(rng, 1, 2), "storage_order": pick(rng, 0, 1)}
    x = normal(rng, 2, 2, *ints(rng, 5, 8, len(kernel))) - 2
    return one_node(op_type, pick(rng, 12, 19, 22), [x], **settings)


def draw_resize(rng):
    x, mode = normal(rng, 1, 2, *ints(rng, 3, 7, 2)), pick(rng, "nearest", "linear", "cubic")
    transform = pick(rng, "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    rounding = pick(rng, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    scales = np.float32([1, 1, *rng.choice([0.7, 1.5, 2, 3], 2)])
    target = pick(rng, [None, scales], [None, None, [1, 2, *ints(rng, 2, 14, 2)]])
    settings = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    return one_node("Resize", 13, [x], target, mode=mode, **settings)


def draw_early_resize(rng):
    op_type, opset, scales = pick(rng, ("Upsample", 9, [1, 1.5, 2]), ("Resize", 10, [0.6, 1.5, 2]))
    x, scales = normal(rng, 1, 2, 5, 7), np.float32([1, 1, *rng.choice(scales, 2)])
    return one_node(op_type, opset, [x], [scales], mode=pick(rng, "nearest", "linear"))


def draw_pad(rng):
    mode = pick(rng, "constant", "reflect", "edge", "wrap")
    pads = ints(rng, -1 if mode == "constant" else 0, 3, 4)
    if mode != "wrap" and rng.random() < 0.5:
        return one_node("Pad", 9, [normal(rng, 4, 5)], mode=mode, pads=pads, value=1.5)
    return one_node("Pad", 19, [normal(rng, 4, 5)], [pads, np.float32(-2)], mode=mode)


def draw_slice(rng):
    step = pick(rng, 1, 2, LAST, -1, -2, FIRST)
    low, high = pick(rng, FIRST, -9, -6), pick(rng, LAST, 9, 4, -1)
    low = pick(rng, low, 1)
    start, stop = (low, high) if step > 0 else (high, low)
    return one_node("Slice", 13, [normal(rng, 2, 5)], [[start], [stop], [-1], [step]])


def draw_softmax(rng):
    op_type, opset = pick(rng, "Softmax", "LogSoftmax", "Hardmax"), pick(rng, 9, 11, 12, 13)
    axis = pick(rng, {}, {"axis": 0}, {"axis": 1}, {"axis": -1})
    return one_node(op_type, opset, [normal(rng, 2, 3, 4)], **axis)


def draw_reduction(rng):
    name = pick(rng, "Mean", "Max", "Min", "L1", "L2", "LogSumExp", "SumSquare", "Prod")
    x, axes, keep = normal(rng, 2, 3, 4), pick(rng, [0], [-1, 0], [1, 2]), pick(rng, 0, 1)
    if rng.random() < 0.5:
        return one_node(f"Reduce{name}", 11, [x], axes=axes, keepdims=keep)
    return one_node(f"Reduce{name}", 18, [x], [axes], keepdims=keep)


def draw_gather(rng):
    picks = pick(rng, 2, [0, 2], [3, 2, 1], [[1, 1], [2, 2]], rng.integers(-4, 4, (2, 3)))
    x, axis = normal(rng, 4, 4, 4), pick(rng, 0, 1, -1)
    data, stored = pick(rng, ([x], [picks]), ([x, picks], []))
    return one_node("Gather", 13, data, stored, axis=axis)


def draw_scatter(rng):
    spans = [
        pick(rng, [0, 1, 2, 3], [1, 2], [-1], [0, 2], [2, 1]) for _ in range(pick(rng, 1, 2, 3))
    ]
    places = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
    x, updates = normal(rng, 4, 4, 4), normal(rng, *places.shape[:-1], *[4] * (3 - len(spans)))
    proto, inputs = one_node("ScatterND", 16, [x, updates], [places])
    proto.graph.node[0].input[:] = "x0", "x2", "x1"
    return proto, inputs


def draw_integers(rng):
    dtype, op_type = (
        pick(rng, "int8", "uint8", "int16", "int64"),
        pick(rng, "Sub", "Mul", "Div", "Mod"),
    )
    x, y = rng.integers(-100, 100, 20), rng.choice([-7, -2, 3, 50], 20)
    return one_node(op_type, 14, [x.astype(dtype), y.astype(dtype)])


def draw_recurrent(rng):
    op_type, gates = pick(rng, ("RNN", 1), ("GRU", 3), ("LSTM", 4))
    direction, ways = pick(rng, ("forward", 1), ("reverse", 1), ("bidirectional", 2))
    shapes = (3 * gates, 2), (3 * gates, 3), (6 * gates,)
    stored = [normal(rng, ways, *shape) for shape in shapes]
    stored += [pick(rng, None, np.int32([2, 3])), normal(rng, ways, 2, 3)]
    stored += [normal(rng, ways, 2, 3), normal(rng, ways, 9)] if op_type == "LSTM" else []
    settings = {"linear_before_reset": pick(rng, 0, 1)} if op_type == "GRU" else {}
    settings |= {"direction": direction, "hidden_size": 3} | pick(rng, {}, {"clip": 0.8})
    return one_node(op_type, 14, [normal(rng, 3, 2, 2)], stored, 2 + (gates == 4), **settings)


def draw_fused(rng):
    x, y, z = (normal(rng, 2, 3, 8) for _ in range(3))
    gain, bias, packed = normal(rng, 8), normal(rng, 8), normal(rng, 24)
    mask, ids = (
        pick(rng, np.int32([2, 3]), np.int32([[1, 1, 0], [1, 1, 1]])),
        np.int32([[1, 0, 1]] * 2),
    )
    heads = {"num_heads": 2, "unidirectional": pick(rng, 0, 1)}
    tables = [normal(rng, 4, 8) for _ in range(3)]
    name, data, stored, settings = pick(
        rng,
        ("BiasGelu", [x], [bias], {}),
        ("FastGelu", [x], [bias], {}),
        ("QuickGelu", [x], [], {"alpha": 1.5}),
        ("FusedMatMul", [x, y], [], {"transB": 1, "alpha": 0.5}),
        ("SkipLayerNormalization", [x, y], [gain, bias, gain], {}),
        ("SkipSimplifiedLayerNormalization", [x, y], [gain], {}),
        (
            "EmbedLayerNormalization",
            [ids, ids],
            [*tables, gain, bias, np.sort(ids)[:, ::-1]],
            {"outputs": 2},
        ),
        ("Attention", [x], [normal(rng, 8, 24), packed, mask], heads),
        ("MultiHeadAttention", [x, y, z], [packed, mask], heads),
    )
    return one_node(f"com.microsoft.{name}", 17, data, stored, **settings)


def draw_hosted(rng):
    """The evaluator of host operations is not always right about early opsets."""
    x, picks = normal(rng, 2, 2, 5, 5), rng.permuted(np.tile(np.arange(5), (2, 2, 5, 1)), axis=3)
    steps = [np.float32(0.02), np.uint8(3)]
    boxes = [np.float32([[0.5, 0, 3, 4], [1, 1, 4, 3]]), [0, 1]]
    places = rng.uniform(-1.1, 1.1, (2, 3, 3, 2)).astype(np.float32)
    return pick(
        rng,
        one_node("TopK", 9, [x], outputs=2, k=2, axis=2),
        one_node("QuantizeLinear", pick(rng, 10, 13), [x], steps),
        one_node("DequantizeLinear", pick(rng, 10, 13), [picks.astype(np.uint8)], steps),
        one_node("TopK", 10, [x], [[2]], outputs=2),
        one_node("Scatter", 9, [x, picks, -x], axis=3),
        one_node("GatherElements", 11, [x, picks], axis=pick(rng, 2, 3)),
        one_node("RoiAlign", pick(rng, 10, 16), [x, *boxes], output_height=2, output_width=2),
        one_node("GridSample", pick(rng, 16, 20), [x, places]),
        one_node("GridSample", 16, [x, places], mode=pick(rng, "bilinear", "bicubic")),
    )


DRAWN = {
    name.removeprefix("draw_"): draw for name, draw in dict(globals()).items() if "draw_" in name
}


@pytest.mark.parametrize("family", DRAWN)
def test_drawn_nodes_agree_with_onnx_runtime(family):
    for seed in range(DRAWS):
        proto, inputs = DRAWN[family](np.random.default_rng(seed))
        try:
            agrees(proto, inputs)
        except (AssertionError, InputError) as error:
            error.add_note(
                f"seed {seed}, opset {proto.opset_import[0].version}: {proto.graph.node[0]}"
            )
            raise


def test_the_standards_own_cases_pass_or_are_refused():
    modules = "attention clip cumsum einsum gemm groupnormalization lrn onehot split trilu"
    cases = [case for case in collect(modules.split()) if "_expanded" not in case.name]
    for execute, some in ((on_interpreter, cases), (on_plan, cases[::3])):
        outcomes = {case.name: check(case, execute) for case in some}
        assert not {name: o.detail for name, o in outcomes.items() if o.status == "wrong"}
        assert Counter(o.status for o in outcomes.values())["primitives"] > 0.7 * len(some)


CONTROL = {
    "a branch on a size": """
        s = Shape <start = 1> (x)
        three = Constant <value_ints = [3]> ()
        c = Equal(s, three)
        y = If (c) <then_branch = a () => (float[2, 3] p) { p = Neg(x) },
                    else_branch = b () => (float[2, 3] q) { q = Exp(x) }>""",
    "a branch on the data": """
        low = ReduceMin <keepdims = 0> (x)
        zero = Constant <value_float = 0.0> ()
        c = Greater(low, zero)
        y = If (c) <then_branch = a () => (float[2, 3] p) { p = Log(x) },
                    else_branch = b () => (float[2, 3] q) { q = Exp(x) }>""",
    "a loop that ends on its counter": """
        go = Constant <value = bool {1}> ()
        last, y = Loop ("", go, x) <body = b (int64 i, bool c, float[2, 3] h)
                                    => (bool more, float[2, 3] next, float[2, 3] seen) {
            two = Constant <value_int = 2> ()
            more = Less(i, two)
            next = Mul(h, x)
            seen = Tanh(next)
        }>""",
    "a scan": """
        first = Constant <value_floats = [1.0, 2.0]> ()
        last, y = Scan (first, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1],
            body = b (float[2] h, float[2] v) => (float[2] next, float[2] seen) {
                next = Add(h, v)
                seen = Mul(next, h)
            }>""",
    "sequences": """
        columns = SplitToSequence <axis = 1, keepdims = 0> (x)
        end = Constant <value_int = -1> ()
        last = SequenceAt(columns, end)
        longer = SequenceInsert(columns, last, end)
        shorter = SequenceErase(longer)
        y = ConcatFromSequence <axis = 0, new_axis = 1> (shorter)""",
    "positions by NonZero": """
        s = Shape <start = 1> (x)
        ones = ConstantOfShape <value = int64[1] {1}> (s)
        places = NonZero(ones)
        floats = Cast <to = 1> (places)
        y = Add(x, floats)""",
}


@pytest.mark.parametrize("name", CONTROL)
def test_control_flow_leaves_only_primitives(name):
    proto = from_text(f"g (float[2, 3] x) => (float[?, ?] y) {{ {CONTROL[name]} }}")
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    model = agrees(proto, {"x": normal(np.random.default_rng(0), 2, 3)})
    assert not any(isinstance(node.operator, Host) for node in model.program.graph.nodes)


@pytest.mark.parametrize(
    ("op_type", "expected"),
    [
        ("LayerNormalization", [-1, 1]),
        ("RMSNormalization", [0.2, 1.4]),
        ("ReduceMean", [32768] * 2),
    ],
)
def test_sums_of_float16_do_not_overflow_on_the_way(op_type, expected):
    x = np.float16([8192, 57344] * 2)
    gain = [] if op_type == "ReduceMean" else [np.ones(4, np.float16)]
    (y,) = on_plan(read(one_node(op_type, 23, [x], gain)[0]), [x])
    np.testing.assert_allclose(np.broadcast_to(y, 4), expected * 2, rtol=1e-3)


def test_an_attribute_that_the_reader_does_not_know_is_not_ignored():
    proto, _ = one_node("com.microsoft.Gelu", 17, [np.float32([1])], flavour=2)
    with pytest.raises(InputError, match="the attribute `flavour` is not supported"):
        read(proto)
