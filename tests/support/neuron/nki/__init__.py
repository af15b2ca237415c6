"""A stand-in for AWS's package, as far as `on_device.py` uses it. Kernels run on the simulator."""

import inspect
import json
import os
from pathlib import Path

import numpy as np

__version__ = "0.8.0+standin"


def jit(function):
    return function


def execute(kernel, *arguments):
    from tilewright.hardware.accelerator.nki.profiling import recorded
    from tilewright.hardware.backend import load_target
    from tilewright.program.ir.dtypes import BY_NUMPY_NAME
    from tilewright.program.ir.operators import TensorType

    assert os.environ["NEURON_LOGICAL_NC_CONFIG"] == "1"
    target, file = (
        load_target(os.environ["NEURON_PLATFORM_TARGET_OVERRIDE"]),
        inspect.getfile(kernel),
    )
    given = inspect.signature(kernel).bind(*arguments).arguments
    arrays = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    types = {name: TensorType(BY_NUMPY_NAME[x.dtype.name], x.shape) for name, x in arrays.items()}
    recording = recorded(file, kernel.__name__, given | types, target, None)
    (folder := Path(os.environ["NKI_ARTIFACTS_DIR"])).mkdir()  # it must be new, as for the compiler
    neff = {"inputs": list(arrays), "time_us": recording.profile().time_us}
    (folder / "kernel.neff").write_text(json.dumps(neff))
    pairs = zip(recording.run(list(arrays.values())).outputs, recording.results, strict=True)
    results = tuple(np.asarray(x).astype(tile.dtype).reshape(tile.shape) for x, tile in pairs)
    return results if results[1:] else results[0]
