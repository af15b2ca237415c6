"""Gradients against central differences of the interpreter, and the shape of backward graphs."""

import random

import numpy as np
import pytest
from support.random_programs import random_program

from tilewright.program.builders import movement
from tilewright.program.builders.arithmetic import elementwise, exact_value
from tilewright.program.frontends.numpy import read_source
from tilewright.program.gradients import gradients, with_gradients
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS, MARKED_AS
from tilewright.program.ir.graph import Graph, Node, input_node
from tilewright.program.ir.operators import Concatenate, Contract, Map, Pad, Reduce, View

STEP = 1e-6


def read(expression, **shapes):
    texts = {name: s if isinstance(s, str) else f"f32{list(s)}" for name, s in shapes.items()}
    types = ", ".join(f'{name}: "{text}"' for name, text in texts.items())
    header = "import numpy as np\nimport scipy\nfrom tilewright import ops\n"
    return read_source(f"{header}def f({types}):\n    return {expression}\n")


def backward(expression, **shapes):
    program = read(expression, **shapes)
    return with_gradients(program, [n for n, s in shapes.items() if not isinstance(s, str)]).graph


def check(graph, seed=0, low=-2.0):
    """Along random directions, with a random cotangent."""
    rng, result = np.random.default_rng(seed), graph.outputs[0]
    arrays = [
        rng.uniform(low, 2, n.shape) if n.dtype.is_float else rng.integers(-3, 3, n.shape)
        for n in graph.inputs
    ]
    weights, cotangent = rng.standard_normal(result.shape), input_node(99, DType.F32, result.shape)
    wrt = [node for node in graph.inputs if node.dtype.is_float]
    slopes = gradients(result, wrt, cotangent)
    assert [slope.type for slope in slopes] == [node.type for node in wrt]
    values = interpret(Graph((*graph.inputs, cotangent), tuple(slopes)), [*arrays, weights])
    for node, value in zip(wrt, values, strict=True):
        direction = rng.standard_normal(node.shape)
        pairs = list(zip(graph.inputs, arrays, strict=True))
        above, below = (
            interpret(graph, [a + step * direction if n is node else a for n, a in pairs])[0]
            for step in (STEP, -STEP)
        )
        wanted = np.sum((above - below) * weights) / (2 * STEP)
        assert np.sum(value * direction) == pytest.approx(wanted, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(
    "name",
    [n for n in FUNCTIONS if not n.startswith(("to_", "wrap_", *MARKED_AS))],
)
def test_every_function_matches_finite_differences(name):
    inputs = tuple(input_node(n, DType.F32, (3, 4)) for n in range(FUNCTIONS[name].arity))
    operands = [elementwise("less", inputs[0], 0), *inputs[1:]] if name == "where" else inputs
    low = 0.2 if name in ("power", "log", "log1p", "sqrt") else -2
    check(Graph(inputs, (elementwise(name, *operands),)), low=low)


def random_view(rng, node):
    """Any mixture of broadcasts, strides, flips, diagonals and windows that fits."""
    shape = tuple(rng.randint(1, 4) for _ in range(rng.randint(0, 4)))
    starts, steps = [], []
    for extent in node.shape:
        while True:
            row = tuple(rng.choice((0, 0, 0, 1, 1, -1, 2, -2, 3, 4)) for _ in shape)
            reach = [step * (n - 1) for step, n in zip(row, shape, strict=True)]
            low, high = sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)
            if high - low < extent:
                break
        starts.append(rng.randint(-low, extent - 1 - high))
        steps.append(row)
    return Node(View(shape, tuple(starts), tuple(steps)), (node,))


def random_moves(rng, node, fill):
    for _ in range(rng.randint(0, 3)):
        if node.shape and rng.random() < 0.4:
            widths = tuple((rng.randint(0, 3), rng.randint(0, 3)) for _ in node.shape)
            node = Node(Pad(widths), (node, fill))
        else:
            node = random_view(rng, node)
    return node


def test_views_and_padding_alone_or_under_any_contraction_match_finite_differences():
    for seed in range(300):
        rng = random.Random(seed)
        x = input_node(0, DType.F32, tuple(rng.randint(1, 12) for _ in range(rng.randint(0, 3))))
        fill = input_node(1, DType.F32, ())
        moved = random_moves(rng, x, fill)
        if seed % 2:
            check(Graph((x, fill), (moved,)), seed)
            continue
        left = tuple(rng.choice((a, moved.shape.index(n))) for a, n in enumerate(moved.shape))
        extents = dict(zip(left, moved.shape, strict=True)) | {8: 2, 9: 3}
        right = tuple(rng.choices(list(extents), k=rng.randint(0, 3)))
        labels = sorted({*left, *right})
        result = tuple(rng.sample(labels, rng.randint(0, len(labels))))
        w = input_node(2, DType.F32, tuple(extents[label] for label in right))
        squashed = elementwise("tanh", Node(Contract(left, right, result), (moved, w)))
        check(Graph((x, fill, w), (random_moves(rng, squashed, fill),)), seed)


MATRICES = """
x.reshape(3, 8).T @ y.reshape(3, 8)
np.concatenate([x, y * x, x[:2]]) ** 2
x[:, :2] * x[:, 2:4] + x[:, 4:] * x[:, 1:3] + x[:, :2]
x.sum(0) * y.mean() + x.max(0) - y.min(1, keepdims=True)
x.max() * np.prod(y, axis=1) * np.var(x, axis=1)
np.cumsum(x, 1) * np.maximum.accumulate(y, 0) + np.minimum.accumulate(x, 1)
ops.linear_scan(x, y) + ops.linear_scan(x[0], y, 0) + ops.linear_scan(x[:1], y[:1], 0)
x[k] * np.take(y, k, axis=1).T[0, 0, 0] + x[k, k].sum()
np.einsum('ii,ij->j', x[:, :4], y) + np.trace(x)
np.logaddexp(x, y) + np.log1p(x * x) + np.expm1(y) + np.hypot(x, y) + x % 0.7
x / (1 + np.exp(-x)) + 1 / (np.exp(y) + 3) + np.log(1 + np.exp(x * y))
scipy.special.softmax(x, 1) * scipy.special.logsumexp(y, 0)
np.exp(x - x.max(1, keepdims=True)) / np.exp(x - x.max(1, keepdims=True)).sum(0)
np.exp(x - x.max(1, keepdims=True)) ** 2 / np.exp(x - x.max(1, keepdims=True)).sum(1)[:, None]
(x - y.max()).sum(1) + 5 * y.max() + np.log(np.exp(x - y.min()).sum()) + y.min()
(x[:, :4] - y[0, :4]) - (x[:, :4] - y[0, :4]).T
ops.grad(lambda a: np.tanh(a @ y.T).max(1))(x)
(x / (1 + np.exp(-y)))[1:, 2:5] + np.where(x > 0, 1 / (2 + np.exp(x)), y)[:3, :3]
np.tanh(x.T @ y)[1:3, 4:].sum() + (x[:, :, None] * y[:, None]).max(1)[1:, :2] + x.cumsum(0)[2, 2]
ops.grad(lambda a: a[k] ** 3)(x)
"""


@pytest.mark.parametrize("expression", MATRICES.strip().splitlines())
def test_operators_match_finite_differences(expression):
    check(read(expression, x=(4, 6), y=(4, 6), k="i32[2, 5]").graph)


@pytest.mark.parametrize(
    "expression",
    [
        "ops.conv(x, w, padding=1, groups=2)",
        "ops.conv(x, w, stride=(2, 3), dilation=(2, 1), padding=(2, 1), groups=2)",
        "ops.conv_transpose(x, w, stride=2)",
        "ops.max_pool(x, 3, 2, 1) + ops.avg_pool(x, 3, 2, 1)",
        "ops.max_pool(np.maximum(x, 0), 2)",
    ],
)
def test_convolutions_and_pools_match_finite_differences(expression):
    check(read(expression, x=(2, 4, 7, 8), w=(4, 2, 3, 2)).graph)


def test_random_programs_match_finite_differences():
    for seed in range(25):
        source = random_program(seed, dtypes=[("f32",)], sizes=(1, 2, 3, 7))[0]
        check(read_source(source).graph, seed)


def slope(expression, values):
    graph = backward(expression, x=np.shape(values))
    return interpret(graph, [np.array(values, np.float32)], rounded=True)[1]


@pytest.mark.parametrize(
    ("expression", "values", "wanted"),
    [
        ("1 / (1 + np.exp(-x))", [-1e4, -100, 0, 100], [0, 0, 0.25, 0]),
        ("scipy.special.expit(2 * x)", [-1e4, 0, 1e4], [0, 0.5, 0]),
        ("x / (1 + np.exp(-x))", [-1e4, 0, 1e4], [0, 0.5, 1]),
        ("x * (1 / (np.exp(-x) + 1))", [-1e4, 0, 1e4], [0, 0.5, 1]),
        ("np.reciprocal(1 + np.exp(-x))[:2]", [-1e4, 0, 1], [0, 0.25, 0]),
        ("np.log(1 + np.exp(x))", [-1e4, 0, 1e4], [0, 0.5, 1]),
        ("np.logaddexp(0, x)", [-1e4, 0, 1e4], [0, 0.5, 1]),
        ("scipy.special.logsumexp(x)", [1e4, 1e4, -np.inf], [0.5, 0.5, 0]),
        ("np.where(x > 0, np.sqrt(x) + x * np.log(x), 0)", [-1, 0, 1], [0, 0, 1.5]),
        ("np.where(x > 0, x, np.exp(x) - 1)", [0, 1e4], [1, 1]),
        ("x ** 2.25 + 0.0 ** (x + 1)", [0, 1], [0, 2.25]),
        ("x.max()", [3, 1, 3, 3, 3], [0.25, 0, 0.25, 0.25, 0.25]),
        ("np.maximum(x, 0) + np.abs(x)", [-1, 0, 1], [-1, 0.5, 2]),
        ("np.maximum.accumulate(x)", [1, 0, 1, 2], [2, 0, 1, 1]),
        ("x.astype(np.float16) * 3 + x.astype(np.int32)", [0.1, 7], [3, 3]),
    ],
)
def test_extremes_guards_and_ties_give_the_documented_values(expression, values, wanted):
    np.testing.assert_allclose(slope(expression, values), wanted, atol=1e-6)


def computed(graph):
    return [n for n in graph.nodes if n.operands and not isinstance(n.operator, View)]


def test_a_convolutions_gradients_are_products_over_windows():
    graph = backward("ops.conv(x, w, stride=2, padding=1) ** 2", x=(2, 3, 20, 20), w=(3, 3, 5, 5))
    assert sum(isinstance(node.operator, Contract) for node in graph.nodes) == 3
    assert max(node.type.size for node in computed(graph)) < 2 * graph.inputs[0].type.size


def test_what_a_slice_drops_costs_nothing_on_the_way_back():
    graph = backward("np.tanh(x @ w)[-1]", x=(50, 6), w=(6, 3))
    assert sum(node.multiply_adds for node in graph.nodes) <= (50 + 2) * 6 * 3


def test_pooling_and_splitting_need_no_padding():
    pooled = backward("ops.max_pool(x, 2) + ops.avg_pool(x, 2)", x=(2, 3, 8, 8))
    split = backward("np.tanh(x[:, :3]) * x[:, 3:]", x=(4, 6))
    assert not any(isinstance(n.operator, Pad) for n in (*pooled.nodes, *split.nodes))
    assert isinstance(split.outputs[1].operator, Concatenate)


@pytest.mark.parametrize(
    "expression",
    [
        "scipy.special.logsumexp(x, 1)",
        "scipy.special.softmax(x, 0) * y",
        "((z := x - x.max(1, keepdims=True)) - np.log(np.exp(z).sum(1))[:, None]) * y",
        "(e := np.exp((x - x.max(1, keepdims=True)) / 8)) @ y.T / e.sum(1, keepdims=True)",
    ],
)
def test_a_maximum_that_cancels_gets_no_cotangent(expression):
    graph = backward(expression, x=(4, 6), y=(4, 6))
    check(graph)
    extremes = [n for n in graph.nodes if n.operator in (Reduce("maximum", (a,)) for a in (0, 1))]
    compared = [n.operands[0] for n in graph.nodes if n.operator == Map("equal")]
    assert extremes and graph.inputs[0] not in compared


def test_nothing_is_multiplied_by_one_or_added_to_zero():
    graph = backward("(np.tanh(x @ w + b) - x @ w).sum()", x=(4, 6), w=(6, 3), b=(3,))
    for node in computed(graph):
        if node.operator in (Map("multiply"), Map("add")) or isinstance(node.operator, Contract):
            assert not {0, 1} & set(map(exact_value, node.operands))
    assert not any(movement.repeated_scalar(node) for node in graph.outputs[1:])
