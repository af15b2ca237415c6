"""Triton for the tests that need it. Kernels run on a GPU if there is one, and else in Triton's
interpreter."""

import os
from importlib.util import find_spec

import pytest
from support.torches import torch

from tilewright.hardware.backend import load_target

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
