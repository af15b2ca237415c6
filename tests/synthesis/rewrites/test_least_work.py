"""Programs as users write them reach a form with no more work than the one a person would find."""

import re

import numpy as np
import pytest
from support.kernels import graph_of, random_inputs

from tilewright.program.interpreter.graph import interpret
from tilewright.synthesis.rewrites.cost_model import work_ns
from tilewright.synthesis.rewrites.explore import proved_variants

# A letter's shape. Capitals are square, and u and v are vectors.
SHAPES = dict.fromkeys("ABCDE", "600, 600") | dict.fromkeys("qklp", "600, 16")
SHAPES |= dict.fromkeys("uvg", "600") | dict.fromkeys("xy", "8, 600") | {"T": "3, 600, 600"}
NORMED = "(A - A.mean(1, keepdims=True)) / np.sqrt(A.var(1, keepdims=True) + 1e-5)"
CENTRED = "(A - A.mean(1, keepdims=True))"
GOALS = [
    ("A @ B @ C @ v", "A @ (B @ (C @ v))"),
    ("u @ (A @ B @ C) @ v", "u @ A @ B @ C @ v"),
    ("A @ q @ k.T @ B @ l", "(A @ q) @ (k.T @ (B @ l))"),
    ("x @ (A @ (B @ (C @ D)))", "x @ A @ B @ C @ D"),
    ("A @ B @ C @ D @ E @ A @ B @ C @ v", "A @ (B @ (C @ (D @ (E @ (A @ (B @ (C @ v)))))))"),
    ("np.outer(u, v) @ A", "np.outer(u, v @ A)"),
    ("T @ A @ q", "T @ (A @ q)"),
    ("np.tanh(A @ B) @ C @ q", "np.tanh(A @ B) @ (C @ q)"),
    ("A @ B, A @ B @ C @ v", "A @ B, A @ B @ (C @ v)"),
    ("A @ B + A @ C", "A @ (B + C)"),
    ("A @ C - B @ C", "(A - B) @ C"),
    ("A @ B + v + A @ C + A @ D", "A @ (B + C + D) + v"),
    ("0.9 * (A @ q) + 0.1 * (A @ k)", "A @ (0.9 * q + 0.1 * k)"),
    ("A @ B + (C.T @ A.T).T", "A @ (B + C)"),
    ("(q @ k.T + l @ p.T) @ x.T", "q @ (k.T @ x.T) + l @ (p.T @ x.T)"),
    ("x @ (A + 0.5 * (q @ k.T))", "x @ A + (0.5 * (x @ q)) @ k.T"),
    ("(np.eye(600) - 2 * np.outer(v, v)) @ A", "A - np.outer(2 * v, v @ A)"),
    ("(A @ B).sum(1)", "A @ B.sum(1)"),
    ("(A @ B).mean()", "A.sum(0) @ B.sum(1) / 360000"),
    ("(A @ B + v).mean(0)", "(A.sum(0) @ B + np.broadcast_to(v, (600, 600)).sum(0)) / 600"),
    ("(T @ A).sum(0)", "T.sum(0) @ A"),
    ("np.trace(A @ B)", "(A * B.T).sum()"),
    ("np.diag(A @ B)", "(A * B.T).sum(1)"),
    ("(A * 0.125) @ q", "(A @ q) * 0.125"),
    ("(q @ k.T) / np.sqrt(128) * v", "q @ (k * (v / np.sqrt(128))[:, None]).T"),
    ("np.diag(v) @ A", "v[:, None] * A"),
    ("np.diag(u) @ A @ np.diag(v)", "u[:, None] * A * v"),
    ("q @ np.diag(v[:16]) @ k.T", "(q * v[:16]) @ k.T"),
    ("(q @ k.T) @ l / (q @ k.T).sum(1, keepdims=True)", "q @ (k.T @ l) / (q @ k.sum(0))[:, None]"),
    ("(q @ k.T / (q @ k.T).sum(1, keepdims=True)) @ l", "q @ (k.T @ l) / (q @ k.sum(0))[:, None]"),
    (
        f"({NORMED} * g + u) @ q",
        f"{CENTRED} @ (g[:, None] * q) / np.sqrt(A.var(1, keepdims=True) + 1e-5) + u @ q",
    ),
    ("(A @ B)[:8]", "A[:8] @ B"),
    ("np.tanh(A @ B + v)[-1, ::2]", "np.tanh(A[-1] @ B[:, ::2] + v[::2])"),
    ("np.maximum(A @ B, 0)[:4] @ C", "np.maximum(A[:4] @ B, 0) @ C"),
    ("A @ B, A @ B[:, 100:300]", "A @ B, (A @ B)[:, 100:300]"),
    ("np.concatenate([A @ q, A @ k], 1)", "A @ np.concatenate([q, k], 1)"),
    ("(A.T @ B.T).T", "B @ A"),
    ("np.exp(A.T).T", "np.exp(A)"),
    ("np.tanh(q @ k.T) + np.exp(k @ q.T)", "np.tanh(q @ k.T) + np.exp((q @ k.T).T)"),
    ("np.tanh(A * B) + np.exp(B * A)", "np.tanh(A * B) + np.exp(A * B)"),
    ("np.tanh(A * A) + np.exp(A**2)", "np.tanh(A**2) + np.exp(A**2)"),
    ("np.tanh(A @ B), np.einsum('kj,ik->ij', B, A)", "np.tanh(A @ B), A @ B"),
]


@pytest.mark.parametrize(("source", "goal"), GOALS)
def test_the_form_with_the_least_work_is_reached(trn1, solver, source, goal):
    letters = dict.fromkeys(re.findall(r"(?<![.\w])[A-Za-z]\b(?!')", source))
    arguments = ", ".join(f"{letter}: f32[{SHAPES[letter]}]" for letter in letters)
    graph = graph_of(arguments, source)
    _, best, *_ = proved_variants(graph, trn1, solver)
    assert work_ns(best.graph, trn1) <= 1.02 * work_ns(graph_of(arguments, goal), trn1)
    inputs = random_inputs(graph)
    for found, wanted in zip(interpret(best.graph, inputs), interpret(graph, inputs), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9 * np.abs(wanted).max())
