"""Whole ONNX models: what exporters write, what becomes a weight, and the known traps."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_nodes import agrees, from_text, on_interpreter, one_node, read
from support.onnx_plans import normal

from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.entry import read_model
from tilewright.program.frontends.onnx.opaque import Host
from tilewright.program.ir.operators import Contract, Gather, Iota, Pad
from tilewright.program.limits import Limits

MODELS = Path(__file__).parent / "models"
LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))
SIZED = (
    "g (float[batch, tokens] x, float[batch, ?] z) => (float[batch, tokens] y) { y = Add(x, z) }"
)


def operators(model, kind):
    return [n.operator for n in model.program.graph.nodes if isinstance(n.operator, kind)]


def refusal(proto, **options):
    with pytest.raises(InputError) as caught:
        read(proto, **options)
    return caught.value


def test_an_exported_resnet_agrees_with_onnx_runtime():
    proto = onnx.load(MODELS / "resnet_legacy_dyn_op11.onnx")
    (declared,) = proto.graph.input
    axes = declared.type.tensor_type.shape.dim
    dims = {axis.dim_param: 19 if n else 2 for n, axis in enumerate(axes) if axis.dim_param}
    x = normal(*(axis.dim_value or dims[axis.dim_param] for axis in axes))
    assert not operators(agrees(proto, {declared.name: x}, dims=dims), Host | Gather)


def test_an_exported_llama_agrees_with_onnx_runtime():
    proto = onnx.load(MODELS / "llama_dynamo_op23.onnx")
    shape = [axis.dim_value for axis in proto.graph.input[0].type.tensor_type.shape.dim]
    ids, mask = np.random.default_rng(0).integers(100, size=shape), np.ones(shape, np.int64)
    mask[0, -3:] = 0
    model = agrees(proto, {"input_ids": ids, "attention_mask": mask})
    assert len(operators(model, Host | Gather)) == 1
    made = model.program.graph.nodes[len(model.program.graph.inputs) :]
    assert {model.origins[n].op_type for n in made if n.multiply_adds} == {"MatMul", "Attention"}


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_uniform_weights_stay_weights_and_take_no_memory(path):
    model, nodes = read_model(path), onnx.load(path).graph.node
    products = [node for node in model.program.graph.nodes if isinstance(node.operator, Contract)]
    assert len(products) == sum(node.op_type in ("Conv", "Gemm") for node in nodes)
    assert len({node.operands[1] for node in products}) == len(products)
    assert not operators(model, Host | Gather)
    assert not any(any(w.strides) for w in model.weights.values() if w.size > 2**16)


def test_weights_are_not_part_of_the_key():
    text = "g (float[2, 4] x) => (float[2, 4] y) { h = Mul(x, gain) y = MatMul(h, w) }"
    plain = from_text(text, gain=np.ones(4, np.float32), w=np.zeros((4, 4), np.float32))
    trained = from_text(text, gain=normal(4), w=normal(4, 4), unused=normal(3))
    assert read(plain).program.graph.key == read(trained).program.graph.key
    assert list(read(trained).weights) == [1, 2]


def test_softmax_before_opset_13_flattens_from_its_axis():
    x = normal(2, 3, 4)
    for opset, axes in ((12, (1, 2)), (13, 1)):
        (y,) = on_interpreter(agrees(*one_node("Softmax", opset, [x], axis=1)), [x])
        assert y.sum(axes) == pytest.approx(1)


def test_the_guard_after_softmax_survives_a_row_that_is_masked_whole():
    text = """g (float[2, 3] x, bool[2, 3] keep) => (float[2, 3] y) {
        masked = Where(keep, x, lowest)
        p = Softmax(masked)
        bad = IsNaN(p)
        y = Where(bad, zero, p)
    }"""
    inputs = {"x": normal(2, 3), "keep": np.array([[0, 0, 0], [0, 1, 1]], bool)}
    model = agrees(from_text(text, lowest=np.float32(-np.inf), zero=np.float32(0)), inputs)
    assert on_interpreter(model, list(inputs.values()))[0].sum(1) == pytest.approx([0, 1])


def test_zero_padding_is_not_the_padding_of_max_pool():
    text = """g (float[1, 1, 4, 4] x) => (float[1, 1, 2, 2] y, float[1, 1, 2, 2] z) {
        p = Pad(x, pads)
        y = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (p)
        z = MaxPool <kernel_shape = [3, 3], strides = [3, 3], pads = [1, 1, 1, 1]> (x)
    }"""
    x = np.full((1, 1, 4, 4), -1, np.float32)
    y, z = on_interpreter(agrees(from_text(text, pads=[0, 0, 1, 1] * 2), {"x": x}), [x])
    assert (y == 0).all()
    assert (z == -1).all()


def test_a_convolution_without_padding_has_no_pad():
    model = read(one_node("Conv", 17, [normal(1, 4, 5, 5)], [normal(3, 4, 1, 1)])[0])
    assert not operators(model, Pad)
    assert [node.shape for node in model.program.graph.nodes] == [
        (1, 4, 5, 5),
        (3, 4),
        (1, 3, 5, 5),
    ]


@pytest.mark.parametrize(
    "making",
    [
        "big = Expand(one, shape)",
        "big = ConstantOfShape <value = float[1] {1}> (shape)",
        "e = Expand(one, shape) t = Mul(e, e) r = Reshape(t, shape) big = Cast <to = 1> (r)",
        "e = Expand(one, shape) big = Trilu(e)",
        "e = Expand(one, shape) big = Concat <axis = 0> (e, e)",
        "e = Expand(row, shape) t = Transpose(e) big = Max(e, t)",
        "big = Tile(one, shape)",
    ],
)
def test_folding_does_not_allocate_a_huge_tensor(making):
    text = f"""g (float[1, 2] x) => (float[1, 2] y) {{
        {making}
        corner = Slice(big, starts, ends)
        y = Add(x, corner)
    }}"""
    stored = {"one": np.float32([[1]]), "row": normal(32768), "shape": [32768, 32768]}
    proto = from_text(text, starts=[0, -2], ends=[1, 2**63 - 1], **stored)
    tracemalloc.start()
    try:
        model, (_, peak) = read(proto), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**24
    assert model.program.graph.outputs[0].shape == (1, 2)


def test_slice_bounds_are_folded_exactly_at_the_ends_of_int64():
    text = """g (float[5] x) => (float[5] y) {
        start = Sub(largest, one)
        negated = Neg(largest)
        end = Sub(negated, one)
        step = Sub(start, largest)
        y = Slice(x, start, end, axis, step)
    }"""
    x = normal(5)
    model = agrees(from_text(text, largest=[2**63 - 1], one=[1], axis=[0]), {"x": x})
    assert on_interpreter(model, [x])[0].tolist() == x[::-1].tolist()


@pytest.mark.parametrize("tokens", [5, 300])
def test_a_causal_mask_is_a_comparison_of_positions(tokens):
    text = """g (float[n, n] x) => (float[n, n] y) {
        s = Shape(x)
        n = Gather(s, zero)
        at = Range(zero, n, one)
        rows = Unsqueeze(at, last)
        seen = LessOrEqual(at, rows)
        bias = Where(seen, nought, lowest)
        y = Add(x, bias)
    }"""
    proto = from_text(text, zero=0, one=1, last=[1], nought=np.float32(0), lowest=np.float32(-1e9))
    model = agrees(proto, {"x": normal(tokens, tokens)}, dims={"n": tokens})
    assert operators(model, Iota)
    assert not model.weights


def test_a_comparison_sees_the_last_bit_of_a_constant():
    agrees(*one_node("Equal", 17, [np.float32([0.1, 0.2])], [np.float32(0.1)]))


def test_nodes_may_come_in_any_order_and_call_local_functions():
    text = """g (float[3] x) => (float[3] y) {
        y = local.Twice(h)
        h = local.Twice <slope = 0.5> (x)
    }
    <domain: "local", opset_import: ["": 17, "local": 1]>
    Twice <slope: float = 0.25> (a) => (c) {
        c = Add(b, b)
        b = LeakyRelu <alpha: float = @slope> (a)
    }"""
    model = read(from_text(text))
    assert on_interpreter(model, [np.float32([-4, 0, 1])])[0].tolist() == [-2, 0, 4]
    assert str(model.origins[model.program.graph.outputs[0]]) == "Add `y/c`"


def test_names_may_be_any_text():
    names = ["a b", "a/b", "class", "0", "<é>", "weight0"]
    proto, _ = one_node("Sum", 17, [normal(2)] * len(names), [normal(2)])
    for n, name in enumerate(names):
        proto.graph.input[n].name = proto.graph.node[0].input[n] = name
    model = read(proto, file="1 model.onnx")
    assert [port.name for port in model.inputs] == names
    assert len(set(model.program.arguments)) == len(names) + 1
    compile(f"def {model.program.name}({', '.join(model.program.arguments)}): pass", "", "exec")


def test_every_unbound_axis_is_named():
    error = refusal(from_text(SIZED))
    assert error.code == "unbound_dim"
    assert "--dim batch=SIZE --dim tokens=SIZE --input 'z=[batch,SIZE]'" in error.remedy


def test_an_input_type_binds_the_names_of_its_axes():
    model = read(from_text(SIZED), dims={"tokens": 3}, inputs={"z": "f32[2, 1]"})
    assert [node.shape for node in model.program.graph.inputs] == [(2, 3), (2, 1)]


def test_an_empty_cache_is_no_input():
    text = """g (float[2, past, 3] cache, float[2, 4, 3] x) => (float[2, ?, 3] y) {
        h = Relu(x)
        y = Concat <axis = 1> (cache, h)
    }"""
    inputs = {"cache": normal(2, 0, 3), "x": normal(2, 4, 3)}
    assert [port.name for port in agrees(from_text(text), inputs, dims={"past": 0}).inputs] == ["x"]


def test_an_axis_may_be_a_sum_of_others():
    proto = from_text(SIZED)
    proto.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past + tokens"
    model = read(proto, dims={"batch": 2, "tokens": 1, "past": 4})
    assert model.program.graph.outputs[0].shape == (2, 5)


@pytest.mark.parametrize(
    ("dims", "z", "code", "words"),
    [
        ({"token": 3}, "[2, 1]", "unknown_dim", "Did you mean `tokens`?"),
        ({"tokens": 0}, "[2, 1]", "unsupported_operator", "a tensor with no elements"),
        ({"tokens": -1}, "[2, 1]", "bad_size", "1 or more"),
        ({"tokens": 2**41}, "[2, 1]", "limit_elements", "past the limit"),
        ({"tokens": 3, "batch": 4}, "[2, 1]", "shape_mismatch", "f32[batch=4, ?], not `[2, 1]`"),
        ({"tokens": 3}, "i64[2, 1]", "shape_mismatch", "input `z`"),
        ({"tokens": 3}, "2 x 1", "bad_type", "not a tensor type"),
        ({"tokens": 3}, "[2, 4]", "shape_mismatch", "at Add `y`: cannot broadcast"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(dims, z, code, words):
    error = refusal(from_text(SIZED), dims=dims, inputs={"z": z})
    assert (error.code, words in str(error)) == (code, True)


def test_an_operator_without_a_primitive_is_a_host_operation_that_can_be_saved():
    model = agrees(*one_node("GridSample", 17, [normal(1, 1, 3, 3), normal(1, 2, 2, 2)]))
    for host in operators(model, Host):
        assert (host.op_type, host.reason) == ("GridSample", "no primitive expresses it")
        assert Host.from_json(json.loads(json.dumps(host.to_json()))) == host
    assert len(operators(model, Host)) == 1


def test_all_that_cannot_be_evaluated_is_reported_at_once():
    text = """g (float[3] x, int64[1] s) => (float[3] y) {
        a = local.Mystery(x)
        b = Relu(a)
        c = Invented(b)
        d = NonZero(x)
        e = Reshape(x, s)
        f = Cast <to = 11> (x)
        y = RandomNormalLike(c)
    }"""
    error = refusal(from_text(text))
    assert error.code == "unsupported_operator"
    assert error.cause.splitlines() == [
        "6 nodes cannot be evaluated:",
        "  local.Mystery (`a`): it is not a standard operator, and the model does not define it",
        "  Invented (`c`): there is no such operator in opset 17",
        "  NonZero (`d`): the shape of its result depends on the data",
        "  Reshape (`e`): input 1 depends on the data, and has to follow from sizes and weights",
        "  Cast (`f`): dtype float64 is not supported",
        "  RandomNormalLike (`y`): its result is random",
    ]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Relu(h) h = Relu(y)", "depends on its own result"),
        ("y = Relu(nothing)", "'nothing', which nothing gives"),
        ("y = Relu(x) y = Neg(x)", "two nodes give the value 'y'"),
        ("h = Relu(x)", "nothing gives the output 'y'"),
        ("y = Add(x)", "at Add `y`: the node is not valid"),
        ("y = MaxPool(x)", "`kernel_shape` is missing"),
    ],
)
def test_a_malformed_graph_is_refused(body, words):
    error = refusal(from_text(f"g (float[1, 1, 3] x) => (float[1, 1, 3] y) {{ {body} }}"))
    assert (error.code, words in error.cause) == ("malformed_model", True)


def test_endless_loops_and_recursion_end_at_a_limit():
    loop = """g (float[3] x) => (float[3] y) {
        y = Loop ("", "", x) <body = b (int64 i, bool c, float[3] h) => (bool c, float[3] h) {}>
    }"""
    recursion = """g (float[3] x) => (float[3] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (a) => (b) { b = local.F(a) }"""
    assert refusal(from_text(loop), limits=Limits(nodes=500)).code == "limit_nodes"
    assert refusal(from_text(recursion)).code == "limit_call_depth"


def test_the_model_and_host_types_do_not_load_onnx():
    modules = "tilewright.program.ir.model, tilewright.program.frontends.onnx.opaque"
    code = f"import sys, {modules}; exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
