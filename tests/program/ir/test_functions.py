"""What a function's record claims of it holds for NumPy's values."""

import numpy as np
import pytest

from tilewright.program.interpreter.terms import evaluate
from tilewright.program.ir.functions import EXPANSIONS, FUNCTIONS, Fact
from tilewright.program.ir.terms import Read

X = np.linspace(-4, 4, 129)
CLAIMS = {
    Fact.EXACT: lambda f: f(X / 3).astype(np.float32) == f((X / 3).astype(np.float32)),
    Fact.JUMPS: lambda f: np.abs(f(X + 1e-9) - f(X - 1e-9)).max() > 0.5,
    Fact.INCREASING: lambda f: np.diff(f(X)[np.isfinite(f(X))]) > 0,
    Fact.PERIODIC: lambda f: np.abs(np.diff(f(X))) <= np.diff(X),
    Fact.ODD: lambda f: np.isclose(f(-X), -f(X)),
    Fact.EVEN: lambda f: np.isclose(f(-X), f(X)),
    Fact.NONNEGATIVE: lambda f: ~(f(X) < 0),
    Fact.KEEPS_SIGN: lambda f: ~(f(X) * X < 0),
    Fact.NO_OVERFLOW: lambda f: np.isfinite(f(np.float16([1e-7, 65504]))),
    Fact.NO_UNDERFLOW: lambda f: f(np.float16([1e-7, 1.001])) != 0,
    Fact.UNDEFINED_AT_ZERO: lambda f: ~np.isfinite(f(np.zeros(1))),
    Fact.UNDEFINED_BELOW_ZERO: lambda f: np.isnan(f(X[X < 0])),
}
UNARY = [function for function in FUNCTIONS.values() if function.arity == 1]


@pytest.mark.parametrize("function", UNARY, ids=lambda function: function.name)
def test_a_function_has_the_facts_of_its_record(function):
    with np.errstate(all="ignore"):
        claimed = [fact for fact in CLAIMS if fact in function.facts]
        assert [fact for fact in claimed if not np.all(CLAIMS[fact](function.numpy))] == []
        assert not function.bound or np.abs(function.numpy(X * 1e6)).max() <= function.bound


@pytest.mark.parametrize("name", EXPANSIONS)
def test_an_expansion_is_its_function(name):
    for x in X[::8]:
        value = evaluate(EXPANSIONS[name](Read("x", ())), {}, {"x": np.asarray(x)})
        assert value == pytest.approx(FUNCTIONS[name].numpy(x))
