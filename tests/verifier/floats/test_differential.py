import pytest
from support.kernels import graph_of

from tilewright.verifier.floats.differential import Failed, Gate, Passed
from tilewright.verifier.floats.shrink import shrink

STABLE = "np.exp(x - x.max(1, keepdims=True))"
MEAN_SQUARE = "np.sqrt((x * x).mean(1, keepdims=True) + 1e-3)"


def outcome(left, right, dtype="f32"):
    arguments = f"x: {dtype}[4096, 512], w: {dtype}[512, 2048]"
    small = shrink(graph_of(arguments, left), graph_of(arguments, right))
    return Gate(small.source).test_graph(small.variant)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (
            f"{STABLE} / {STABLE}.sum(1, keepdims=True)",
            "np.exp(x) / np.exp(x).sum(1, keepdims=True)",
        ),
        ("x.var(1)", "(x * x).mean(1) - x.mean(1) ** 2"),
        ("np.tanh(x)", "(np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)"),
    ],
)
def test_what_overflows_or_cancels_fails(left, right):
    assert isinstance(outcome(left, right), Failed)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    ("top", "bottom"), [("x", MEAN_SQUARE), (STABLE, f"{STABLE}.sum(1, keepdims=True)")]
)
def test_scaling_after_the_product_passes(top, bottom, dtype):
    found = outcome(f"({top} / {bottom}) @ w", f"({top} @ w) / {bottom}", dtype)
    assert isinstance(found, Passed)
    assert found.trials >= 8


def test_reduced_axes_keep_their_size_and_the_others_shrink():
    graph = graph_of("x: f32[4096, 512], w: f32[512, 2048]", "x @ w")
    assert [node.shape for node in shrink(graph, graph).source.inputs] == [(3, 512), (512, 4)]
