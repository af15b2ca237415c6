"""The chip's fused instructions are found however a formula is spelt."""

import pytest
from support.kernels import assert_matches_numpy, graph_of, quickly_lowered, source_of

from tilewright.hardware.ir.kernel import calls
from tilewright.synthesis.legalize.constants import with_exact_constants
from tilewright.synthesis.rewrites.explore import proved_variants

ARGUMENTS = "x: f32[128, 512]"
SOFTPLUS = "np.log(1 + np.exp(x))"
ONE_FUNCTION = [
    ("1 / (1 + np.exp(-x))", "sigmoid"),
    ("1 / (1 + np.exp(-2.5 * x))", "sigmoid"),
    ("np.exp(x) / (1 + np.exp(x))", "sigmoid"),
    ("1 - 1 / (np.exp(x) + 1)", "sigmoid"),
    ("0.5 + 0.5 * np.tanh(x / 2)", "sigmoid"),
    ("(1 + np.exp(-x)) ** -1", "sigmoid"),
    ("x * (1 / (1 + np.exp(-x)))", "silu"),
    ("x * np.exp(x) / (1 + np.exp(x))", "silu"),
    ("x / 2 * (1 + np.tanh(x / 2))", "silu"),
    ("(np.exp(x) - np.exp(-x)) / (np.exp(x) + np.exp(-x))", "tanh"),
    ("2 / (1 + np.exp(-2 * x)) - 1", "tanh"),
    (SOFTPLUS, "softplus"),
    ("np.log1p(np.exp(x))", "softplus"),
    ("np.logaddexp(0, x)", "softplus"),
    (f"x * np.tanh({SOFTPLUS})", "mish"),
    ("x * 0.5 * (1 + ops.erf(x / 1.4142135))", "gelu"),
    ("x * (ops.erf(x / 1.4142135381698608) + 1) * 0.5", "gelu"),
    ("0.5 * x * (1 + ops.erf(x * 0.70710678))", "gelu"),
    ("x / 2 * (1 + ops.erf(x * np.sqrt(0.5)))", "gelu"),
    ("0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))", "gelu_apprx_tanh"),
    ("0.5 * x * (1 + np.tanh(0.79788456 * x * (1 + 0.044715 * x * x)))", "gelu_apprx_tanh"),
    (
        "x * (0.5 * (np.tanh((x + x**3 * 0.044714998453855515) * 0.7978845834732056) + 1))",
        "gelu_apprx_tanh",
    ),
    ("x * (0.5 + 0.5 * np.tanh(x * (0.7978845608 + 0.0356774081 * x * x)))", "gelu_apprx_tanh"),
    ("x * (1 / (1 + np.exp(-1.702 * x)))", "gelu_apprx_sigmoid"),
    ("x * (1 / (1 + np.exp(-(1.7020000219345093 * x))))", "gelu_apprx_sigmoid"),
    ("np.where(x < 0, 0, x)", "relu"),
    ("x * (x > 0)", "relu"),
    ("(x * 3 + 1) ** 2", "square"),
    ("(x * x + 1) ** -0.5", "rsqrt"),
    ("np.exp(x / 7 - 3)", "exp"),
    ("np.sin(np.tanh(x))", "sin"),
]
SHORT = [
    ("x / 3", 1),
    ("x**2", 1),
    ("np.clip(x, 0, 6)", 1),
    ("np.minimum(np.maximum(x, -1), 1)", 1),
    ("np.where(x > 0, x, 0.01 * x)", 1),
    ("np.where(x < 0, x * 0.2, x)", 1),
    ("np.maximum(x, 0) + 0.1 * np.minimum(x, 0)", 2),
    ("np.clip(x / 6 + 0.5, 0, 1)", 2),
    ("x * np.clip(x + 3, 0, 6) / 6", 3),
    ("x / (1 + np.exp(-3 * x))", 2),
    ("np.log(1 + np.exp(2 * x)) / 2", 2),
    ("np.exp(x / 8 - (x / 8).max(1, keepdims=True))", 2),
    ("np.exp(x / np.sqrt(96) - (x / np.sqrt(96)).max(1, keepdims=True))", 2),
    ("np.exp((x - x.max(1, keepdims=True)) / 0.7)", 3),  # the difference must be exact
]


def passes(formula, target, solver):
    """The instructions that go over a whole tile, in a kernel for the leading variant."""
    graph, _ = with_exact_constants(graph_of(ARGUMENTS, formula), target)
    kernel = quickly_lowered(
        proved_variants(graph, target, solver)[:2][-1].graph, target, solver
    ).kernel
    assert_matches_numpy(source_of(ARGUMENTS, formula), kernel, target)
    computing = (
        c for c in calls(kernel.body) if target.instructions[c.instruction].engine.name != "dma"
    )
    return [c for c in computing if any(a.buffer.row > 4 for a in c.accesses.values())]


@pytest.mark.parametrize(("formula", "function"), ONE_FUNCTION)
def test_a_formula_ends_in_one_activation(trn1, solver, formula, function):
    *others, last = passes(formula, trn1, solver)
    assert last.options == {"op": function}
    assert len(others) == (function in ("rsqrt", "sin"))


@pytest.mark.parametrize(("formula", "count"), SHORT)
def test_a_formula_takes_few_passes(trn1, solver, formula, count):
    assert len(passes(formula, trn1, solver)) <= count


@pytest.mark.parametrize(
    "formula",
    ["np.expm1(x)", "x * 0.5 * (1 + ops.erf(x / 1.4142))", "np.exp(x) / (1.000001 + np.exp(x))"],
)
def test_a_formula_that_is_only_close_or_would_cancel_is_left_alone(trn1, solver, formula):
    ops = {c.options.get("op") for c in passes(formula, trn1, solver)}
    assert ops.isdisjoint(["gelu", "sigmoid"]) and ("tanh" in ops) == ("expm1" in formula)
