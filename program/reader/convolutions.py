"""The convolutions and pools of `tilewright.ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tilewright.program.convolution import BUILDERS, called
from tilewright.program.graph import Node
from tilewright.program.reader.convert import as_integer, as_integers, as_node
from tilewright.program.reader.registry import Table
from tilewright.program.reader.values import Tensor, Value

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
