"""The training steps of examples/train_cnn.py, against torch."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from support.pipeline import scheduler_of

from tilewright.hardware.backend import load_target
from tilewright.program.files import read_file
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.graph import walk
from tilewright.synthesis.fusion.search import FusionSearch
from tilewright.synthesis.rewrites.explore import Variant

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_cnn.py"


def torch_logits(name, x, weights):
    from torch.nn import functional as f

    if name == "mlp":
        return f.linear(f.relu(f.linear(x.flatten(1), *weights[:2])), *weights[2:])
    x = f.max_pool2d(f.relu(f.conv2d(x, *weights[:2])), 2)
    x = f.max_pool2d(f.relu(f.conv2d(x, *weights[2:4])), 2)
    return f.linear(x.flatten(1), *weights[4:])


@pytest.mark.parametrize("name", ["cnn", "mlp"])
def test_a_steps_loss_and_gradients_are_torchs(name):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    example, rng = runpy.run_path(str(EXAMPLE)), np.random.default_rng(0)
    _, step, shapes = example["NETWORKS"][name]
    images, labels = example["stripes"](rng, 3)
    images[0, :, :12] = 0  # a plain background makes ties in the pools
    weights = [w + rng.normal(0, 0.1, w.shape) for w in example["initial_weights"](rng, shapes)]
    arrays = dict(zip(step.__code__.co_varnames, [images, labels, 1.0, *weights], strict=True))
    types = {argument: f"f32{list(np.shape(array))}" for argument, array in arrays.items()}
    graph = read_file(EXAMPLE, function=step.__name__, inputs=types).graph
    loss, *updated = interpret(graph, list(arrays.values()))

    leaves = [torch.tensor(w, requires_grad=True) for w in weights]
    logits = torch_logits(name, torch.tensor(images).double(), leaves)
    wanted = torch.nn.functional.cross_entropy(logits, torch.tensor(labels.argmax(1)))
    assert loss == pytest.approx(wanted.item())
    for old, new, slope in zip(weights, updated, torch.autograd.grad(wanted, leaves), strict=True):
        np.testing.assert_allclose(old - new, slope, atol=1e-9)


def test_the_first_fusion_plan_computes_each_convolution_once():
    graph = read_file(EXAMPLE).graph
    scheduler = scheduler_of(graph, load_target("cpu"))
    partition = scheduler.partitioner(graph, next(FusionSearch(Variant(graph), scheduler)._seeds()))
    roots = {*partition.cuts, *graph.outputs}
    inlined = [n for root in roots for n in walk(root.operands, stop=roots) if n not in roots]
    products = [node for node in inlined if node.multiply_adds]
    assert products and len(products) == len(set(products))
