"""A tiny model whose weights are in a file of their own."""

import onnx
from support.onnx_plans import MLP, MLP_WEIGHTS, save_model


def save_with_data(path, location):
    (path.parent / location).parent.mkdir(parents=True, exist_ok=True)
    model = onnx.load(save_model(path, MLP, MLP_WEIGHTS))
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path
