"""Real NumPy as the oracle for whatever reads, stores or prints a graph."""

import textwrap
from pathlib import Path

import numpy as np
import pytest

from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import DType

EXAMPLES = sorted(
    path
    for path in (Path(__file__).parents[2] / "examples").glob("*.py")
    if f"def {path.stem}(" in path.read_text() and "nki" not in path.read_text()
)


def random_inputs(graph):
    rng = np.random.default_rng(0)

    def draw(node):
        if node.dtype is DType.BOOL:
            return rng.random(node.shape) < 0.5
        if node.dtype.is_float:
            return np.asarray(rng.standard_normal(node.shape))
        return rng.integers(-3, 3, node.shape).astype(node.dtype.numpy)

    return [draw(node) for node in graph.inputs]


def read_and_compare(source, dims=None, **options):
    """Read the source, and check that its graph computes what running it does."""
    source = textwrap.dedent(source)
    program = read_source(source, dims=dims or {}, **options)
    scope = {"__name__": "program"}
    exec(source, scope)
    scope.update(dims or {})
    arrays = random_inputs(program.graph)
    copies = {name: np.array(a) for name, a in zip(program.arguments, arrays, strict=True)}
    with np.errstate(all="ignore"):
        wanted = scope[program.name](**copies)
    wanted = wanted if isinstance(wanted, tuple | list) else [wanted]
    results = interpret(program.graph, arrays)
    for node, result, value in zip(program.graph.outputs, results, wanted, strict=True):
        value = np.asarray(value)
        assert node.shape == result.shape == value.shape
        assert node.dtype.is_stored
        assert node.dtype.is_float == (value.dtype.kind not in "biu")
        assert (node.dtype is DType.BOOL) == (value.dtype.kind == "b")
        np.testing.assert_allclose(result, value.astype(np.float64), rtol=1e-6, atol=1e-9)
    return program


@pytest.fixture(scope="session")
def agrees():
    return read_and_compare


@pytest.fixture(scope="session")
def inputs_for():
    return random_inputs


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.stem)
def example(request):
    return request.param
