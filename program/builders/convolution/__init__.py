"""Convolutions and pools as compositions of primitives. `BUILDERS` are the one definition of each
function of `tilewright.ops`: the reader calls them on a program's tensors, and `ops` on arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from tilewright.program.builders.convolution.deformable import deform_conv
from tilewright.program.builders.convolution.plain import (
    conv,
    conv_input_grad,
    conv_transpose,
    conv_weight_grad,
)
from tilewright.program.builders.convolution.pooling import avg_pool, max_pool
from tilewright.program.builders.convolution.varying import batch_conv, local_conv, masked_conv
from tilewright.program.ir.graph import Node

__all__ = [
    "BUILDERS",
    "avg_pool",
    "batch_conv",
    "called",
    "conv",
    "conv_input_grad",
    "conv_transpose",
    "conv_weight_grad",
    "deform_conv",
    "local_conv",
    "masked_conv",
    "max_pool",
]

BUILDERS: tuple[Callable[..., Node], ...] = (
    conv,
    conv_transpose,
    conv_input_grad,
    conv_weight_grad,
    local_conv,
    batch_conv,
    masked_conv,
    deform_conv,
    max_pool,
    avg_pool,
)


def called(
    builder: Callable[..., Node],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    tensor: Callable[[Any], Node],
    option: Callable[[Any], Any],
) -> Node:
    """The builder's result, once `tensor` or `option` has converted each of its arguments."""
    signature = inspect.signature(builder)
    given = signature.bind(*arguments, **keywords).arguments
    for name, value in given.items():
        parameter = signature.parameters[name]
        if not (value is None and parameter.default is None):
            given[name] = (tensor if parameter.annotation.startswith("Node") else option)(value)
    return builder(**given)
