"""Triton for the tests that need it. Kernels run on a GPU if there is one, and else in Triton's
interpreter, which must be chosen before Triton is imported."""

import os
from importlib.util import find_spec

import numpy as np
import pytest
from support.torches import torch

from tilewright.hardware.backend import backend_of, load_target

if find_spec("triton") is None and not os.environ.get("CI"):
    pytest.skip("Triton is not installed: run `make triton`", allow_module_level=True)

H100 = load_target("h100")
HAS_GPU = torch.cuda.is_available()
PLACE = "cuda" if HAS_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="this machine has no GPU")


def runnable(source):
    """The interpreter has no bf16."""
    return (
        source
        if HAS_GPU
        else source.replace("bf16", "f16").replace("ml_dtypes.bfloat16", "np.float16")
    )


def run(kernel, arrays, sizes=None):
    device = backend_of(H100).device()
    pairs = zip(arrays, kernel.arguments, strict=True)
    tensors = [device.uploaded(np.asarray(a).astype(buffer.dtype.numpy)) for a, buffer in pairs]
    return [*map(device.downloaded, device.function("kernel", kernel)(tensors, sizes or {}))]
