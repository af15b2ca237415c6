"""One-node ONNX models, and a comparison of any model with ONNX Runtime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support.onnx_plans import oracle

from tilewright.hardware.backend import load_target
from tilewright.program.frontends.onnx.entry import read_model_bytes
from tilewright.program.frontends.onnx.weights import breaks_ties
from tilewright.program.interpreter.graph import interpret
from tilewright.synthesis.plans.assembly import assemble
from tilewright.synthesis.plans.execution import run_plan
from tilewright.synthesis.plans.placement import Placement
from tilewright.synthesis.plans.regions import cut, in_order, without_kernel

TARGET = load_target("trn1")


def from_text(text, opset=17, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()
    )
    return model


def one_node(op_type, opset, data, stored=(), outputs=1, **attributes):
    """The model, and its inputs. `data` is fed, `stored` follows it, and None is left out."""
    domain, _, name = op_type.rpartition(".")
    operands = [None if x is None else np.asarray(x) for x in (*data, *stored)]
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    results = [f"y{n}" for n in range(outputs)]
    named = [(n, x) for n, x in zip(names, operands, strict=True) if n]
    fed = {n: x for n, x in named if n in names[: len(data)]}
    graph = helper.make_graph(
        [helper.make_node(name, names, results, domain=domain, **attributes)],
        "one",
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for n, x in fed.items()
        ],
        [helper.make_empty_tensor_value_info(result) for result in results],
        [numpy_helper.from_array(x, n) for n, x in named if n not in fed],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), fed


def read(proto, **options):
    return read_model_bytes(proto.SerializeToString(), **options)


def on_interpreter(model, inputs):
    graph = model.program.graph
    return interpret(graph, model.arguments(inputs), rounded=breaks_ties(graph))


def on_plan(model, inputs):
    """By the model's plan, with its regions and buffers, where no region has found a kernel."""
    placement = Placement(model.program.graph, len(model.inputs), TARGET)
    regions = in_order(cut(placement), placement)
    while any(region.host_reason is None for region in regions):
        parts = ([r] if r.host_reason else without_kernel(r, "none", placement) for r in regions)
        regions = in_order([part for some in parts for part in some], placement)
    return run_plan(assemble(model, placement, regions, {}), TARGET, inputs).arrays


def agrees(proto, inputs, **options):
    """Read the model, and check that the interpreter and the plan give ONNX Runtime's results."""
    model, expected = read(proto, **options), oracle(proto.SerializeToString(), inputs)
    for execute in (on_interpreter, on_plan):
        results = execute(model, [inputs[port.name] for port in model.inputs])
        for port, result, wanted in zip(model.outputs, results, expected, strict=True):
            assert (port.dtype, result.shape) == (wanted.dtype.name, wanted.shape)
            np.testing.assert_allclose(np.asarray(result, float), wanted, rtol=2e-4, atol=2e-5)
    return model
