"""Kernels keep the relative accuracy of functions whose plain formulas cancel."""

import numpy as np
import pytest
from support.onnx_plans import save_model

import tilewright
from tilewright.synthesis.driver import call_timing

SIZES = np.float32([1e-30, 1e-10, 3e-8, 1e-5, 1e-3, 0.3, 0.9, 5, 12, 16, 17, 30, 80])
X = np.concatenate([SIZES, -SIZES])
TARGETS = [{"target": "cpu", "threads": 1}, {"target": "trn1"}]
FORMULAS = [
    "np.log1p(abs(x) + 1e-18)",
    "np.log1p(np.exp(np.minimum(x, 9)))",
    "np.expm1(x)",
    "np.logaddexp(x, 0)",
    "-np.logaddexp(0, -x)",
]
OPERATORS = {
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "Selu": lambda x: 1.05070102 * np.where(x > 0, x, 1.67326319 * np.expm1(x)),
    "Celu <alpha = 2.0>": lambda x: np.where(x > 0, x, 2 * np.expm1(x / 2)),
}


@pytest.mark.parametrize("options", TARGETS)
def test_numpy_functions_keep_their_tails(options, tmp_path):
    source = f'import numpy as np\ndef f(x: "f32[{len(X)}]"):\n    return {", ".join(FORMULAS)}\n'
    (path := tmp_path / "tails.py").write_text(source)
    results = tilewright.optimize(path, strategy="heuristic", **options)(X)
    for formula, result in zip(FORMULAS, results, strict=True):
        expected = eval(formula, {"np": np, "x": X.astype(np.float64)})
        np.testing.assert_allclose(result, expected, rtol=3e-6, err_msg=formula)


@pytest.mark.parametrize("options", TARGETS)
def test_onnx_activations_keep_their_tails(options, tmp_path, monkeypatch):
    monkeypatch.setattr(call_timing, "ask_child", lambda *_: {"error": "no time is wanted"})
    outputs = ", ".join(f"float[{len(X)}] y{n}" for n in range(len(OPERATORS)))
    nodes = "\n".join(f"y{n} = {name} (x)" for n, name in enumerate(OPERATORS))
    text = f"g (float[{len(X)}] x) => ({outputs}) {{ {nodes} }}"
    path = save_model(tmp_path / "tails.onnx", text, opset=18)
    model = tilewright.optimize(path, strategy="heuristic", **options)
    assert model.report["host_ops"] == []
    for (name, formula), result in zip(OPERATORS.items(), model(X), strict=True):
        np.testing.assert_allclose(result, formula(X.astype(np.float64)), rtol=3e-6, err_msg=name)
