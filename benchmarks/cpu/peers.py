"""How each contestant of `contest.py` computes a case. One that has several ordinary forms offers
them all, and its fastest counts. Each imports its library only in its own process."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from cases import LAYER_EPSILON, RMS_EPSILON, Case


class Setup(NamedTuple):
    threads: int
    keeps_memory: bool
    cache: bool
    budget: float | None


class Entry(NamedTuple):
    forms: dict[str, Callable[[], Any]]
    search: str = ""  # how long Tilewright searched


def ours(case: Case, setup: Setup) -> Entry:
    arrays = case.arrays()
    types = {name: f"f32{list(array.shape)}" for name, array in arrays.items()}
    result, search = optimized(case.program, setup, inputs=types, const=list(case.weights))
    if case.weights:
        result = result.bind(**{name: arrays[name] for name in case.weights})
    return Entry({"": partial(result, *(arrays[name] for name in case.arguments))}, search)


def optimized(source: Any, setup: Setup, **options: Any) -> tuple[Any, str]:
    """The result, and the seconds that it took to get."""
    import tilewright

    started = time.monotonic()
    options |= {"threads": setup.threads, "cache": setup.cache, "budget": setup.budget}
    result = tilewright.optimize(source, target="cpu", **options)
    if result.report["verdict"] != "proved":
        raise RuntimeError(f"the verdict is {result.report['verdict']}")
    return result, "cached" if result.report["cached"] else f"{time.monotonic() - started:.0f}"


def numpy(case: Case, setup: Setup) -> Entry:
    programs = {"plain": case.program, "in place": _IN_PLACE.get(case.name)}
    arrays = case.arrays().values()
    return Entry({form: partial(program, *arrays) for form, program in programs.items() if program})


def _softmax(x, out=None):
    e = np.subtract(x, x.max(axis=-1, keepdims=True), out=out)
    np.exp(e, out=e)
    e *= 1 / e.sum(axis=-1, keepdims=True)
    return e


def _inverse_rms(x, epsilon):
    return 1 / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[-1] + epsilon)


def _rmsnorm(x, g):
    y = x * _inverse_rms(x, RMS_EPSILON)
    y *= g
    return y


def _layernorm(x, g, b):
    y = x - x.mean(axis=-1, keepdims=True)
    y *= _inverse_rms(y, LAYER_EPSILON)
    y *= g
    y += b
    return y


def _attention(q, k, v):
    scores = (q / math.sqrt(q.shape[-1])) @ np.swapaxes(k, -1, -2)
    return _softmax(scores, out=scores) @ v


_IN_PLACE = {
    "softmax": _softmax,
    "rmsnorm": _rmsnorm,
    "layernorm": _layernorm,
    "rmsnorm_matmul": lambda x, w: (x * _inverse_rms(x, RMS_EPSILON)) @ w,
    "attention": _attention,
}

# In ONNX's text form. `ones` is there for a norm that has no gain of its own.
_SWIGLU = "h = MatMul(x, gate) s = Sigmoid(h) a = Mul(h, s) u = MatMul(x, up) m = Mul(a, u)"
_RMS = f"<axis = -1, epsilon = {RMS_EPSILON}>"
_ONNX = {
    "matmul": {"MatMul": "y = MatMul(a, b)", "Gemm": "y = Gemm(a, b)"},
    "softmax": {"Softmax": "y = Softmax(x)"},
    "rmsnorm": {"RMSNormalization": f"y = RMSNormalization {_RMS} (x, g)"},
    "layernorm": {
        "LayerNormalization": f"y = LayerNormalization <epsilon = {LAYER_EPSILON}> (x, g, b)"
    },
    "rmsnorm_matmul": {
        "RMSNormalization": f"n = RMSNormalization {_RMS} (x, ones) y = MatMul(n, w)"
    },
    "swiglu": {"MatMul": f"{_SWIGLU} y = MatMul(m, down)"},
    "attention": {
        "Attention": "y = Attention <q_num_heads = 1, kv_num_heads = 1> (q, k, v)",
        "MultiHeadAttention": "y = com.microsoft.MultiHeadAttention <num_heads = 1> (q, k, v)",
        "MatMul": "t = Transpose <perm = [0, 2, 1]> (k) p = MatMul(q, t) s = Mul(p, scale) "
        "e = Softmax(s) y = MatMul(e, v)",
    },
    "convolution": {"Conv": "c = Conv <pads = [1, 1, 1, 1]> (x, w, b) y = Relu(c)"},
}


def onnx_runtime(case: Case, setup: Setup) -> Entry:
    arrays = case.arrays()
    feed = {name: arrays[name] for name in case.arguments}
    weights = {name: arrays[name] for name in case.weights}
    models = {form: _onnx_model(text, feed, weights) for form, text in _ONNX[case.name].items()}
    return Entry({form: session_call(model, feed, setup) for form, model in models.items()})


def _onnx_model(nodes: str, feed: dict[str, np.ndarray], weights: dict[str, np.ndarray]) -> bytes:
    import onnx

    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feed.items())
    first = next(iter(feed.values()))
    model = onnx.parser.parse_model(
        '<ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>'
        f"case ({inputs}) => (float[{', '.join('?' * first.ndim)}] y) {{ {nodes} }}"
    )
    width = first.shape[-1]
    known = weights | {"ones": np.ones(width, "f"), "scale": np.array(width**-0.5, "f")}
    used = {name for node in model.graph.node for name in node.input} & {*known}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(known[n], n) for n in sorted(used))
    return model.SerializeToString()


def session_call(
    model: bytes, feed: dict[str, np.ndarray], setup: Setup, sizes: dict[str, int] | None = None
) -> Callable[[], np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = setup.threads
    options.enable_cpu_mem_arena = setup.keeps_memory
    for name, size in (sizes or {}).items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def _torch_module(case: Case) -> tuple[Any, list[Any]]:
    """A module whose parameters are the weights, and its arguments."""
    import torch
    from torch.nn import functional as f

    forward = {
        "matmul": lambda a, b: a @ b,
        "softmax": lambda x: f.softmax(x, -1),
        "rmsnorm": lambda x, g: f.rms_norm(x, g.shape, g, RMS_EPSILON),
        "layernorm": lambda x, g, b: f.layer_norm(x, g.shape, g, b, LAYER_EPSILON),
        "rmsnorm_matmul": lambda x, w: f.linear(f.rms_norm(x, x.shape[-1:], eps=RMS_EPSILON), w),
        "swiglu": lambda x, gate, up, down: f.linear(
            f.silu(f.linear(x, gate), inplace=True).mul_(f.linear(x, up)), down
        ),
        # Only tensors of four axes get the fused kernel.
        "attention": lambda q, k, v: f.scaled_dot_product_attention(q[None], k[None], v[None])[0],
        "convolution": lambda x, w, b: f.conv2d(x, w, b, padding=1).relu_(),
    }[case.name]
    tensors = {name: torch.from_numpy(array) for name, array in case.arrays().items()}
    # As `nn.Linear` stores a matrix: only `linear` has its weight packed by freezing.
    weights = [w.T.contiguous() if w.ndim == 2 else w for w in map(tensors.get, case.weights)]

    class Layer(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weights = torch.nn.ParameterList(weights)

        def forward(self, *arguments):
            return forward(*arguments, *self.weights)

    return Layer().eval().requires_grad_(False), [tensors[name] for name in case.arguments]


def torch_eager(case: Case, setup: Setup) -> Entry:
    import torch

    torch.set_num_threads(setup.threads)
    torch.set_grad_enabled(False)
    module, arguments = _torch_module(case)
    return Entry({"": partial(module, *arguments)})


def torch_compile(case: Case, setup: Setup) -> Entry:
    import torch
    from torch._inductor import config

    torch.set_num_threads(setup.threads)
    torch.set_grad_enabled(False)
    torch.compiler.reset()
    config.freezing, config.compile_threads = True, 1  # no pool of compilers is left running
    module, arguments = _torch_module(case)
    return Entry({"": partial(torch.compile(module, fullgraph=True, dynamic=False), *arguments)})


OURS = "ours"
PEERS = {
    "numpy": numpy,
    "onnxruntime": onnx_runtime,
    "torch": torch_eager,
    "torch.compile": torch_compile,
}
