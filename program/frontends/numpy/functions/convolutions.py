"""The convolutions and pools of `tilewright.ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilewright.program.builders.convolution import BUILDERS, called
from tilewright.program.frontends.numpy.convert import as_integer, as_integers, as_node
from tilewright.program.frontends.numpy.functions.registry import Table
from tilewright.program.frontends.numpy.values import Tensor, Value
from tilewright.program.ir.graph import Node

TABLE = Table("tilewright.ops.")


def _option(value: Value) -> Value:
    if not isinstance(value, Tensor):
        return value
    return as_integers(value) if value.node.shape else as_integer(value)


def _define(builder: Callable[..., Node]) -> None:
    @TABLE.define(builder.__name__)
    @functools.wraps(builder)
    def read(*arguments: Value, **keywords: Value) -> Node:
        return called(builder, arguments, keywords, as_node, _option)


for _builder in BUILDERS:
    _define(_builder)
