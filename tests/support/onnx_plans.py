"""Tiny ONNX models in the text format, and ONNX Runtime's answers for them."""

import numpy as np
import onnx
import onnxruntime

from tilewright.api.arrays import Signature, widened
from tilewright.synthesis.driver.compile_model import run_model_job
from tilewright.synthesis.plans.execution import run_plan
from tilewright.synthesis.plans.storage import dump_plan, load_plan
from tilewright.synthesis.policy import Policy

MLP = """
mlp (float[batch, 6] x) => (float[batch, 6] y) {
    a = Gemm <transB = 1> (x, w1, b1)
    h = Relu(a)
    c = Gemm <transB = 1> (h, w2, b2)
    y = Relu(c)
}"""
MLP_WEIGHTS = {"w1": (6, 6), "b1": (6,), "w2": (6, 6), "b2": (6,)}


def save_model(path, text, weights=None, opset=17, seed=0):
    """A weight is an array, or the shape of a random one."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]>\n{text}')
    rng = np.random.default_rng(seed)
    for name, weight in (weights or {}).items():
        array = rng.standard_normal(weight, np.float32) if isinstance(weight, tuple) else weight
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    onnx.save(model, path)
    return path


def oracle(path, inputs):
    """Without its optimizer, which itself folds a Pad into a MaxPool."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)


def reloaded(compiled):
    """Its plan, after it has been saved and read back."""
    files = dump_plan(compiled.plan, compiled.report)
    return load_plan(files["plan.json"]).with_weights(files["weights.bin"])


def on_plan(pool, model, arrays, reports=None):
    """The model's results from its saved plan, whose report is added to `reports`."""
    compiled = run_model_job(model, Policy("heuristic"), pool, time_call=False)
    if reports is not None:
        reports.append(compiled.report)
    plan, names = reloaded(compiled), (port.name for port in model.inputs)
    arguments = Signature.of_plan(plan).arguments(dict(zip(names, arrays, strict=True)))
    return list(map(widened, run_plan(plan, compiled.target, arguments).arrays))


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)
