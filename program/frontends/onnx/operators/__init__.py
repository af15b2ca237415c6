"""The readers of ONNX operators, by family. Importing the package registers them all."""

from tilewright.program.frontends.onnx.operators import (  # noqa: F401
    attention,
    control,
    creation,
    indexing,
    linear,
    microsoft,
    norms,
    pointwise,
    quantized,
    recurrent,
    reductions,
    resizing,
    shaping,
    windows,
)
