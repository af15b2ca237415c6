"""Torch's symbolic sizes as ranges of ours. Reading one adds no guard."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod

from tilewright.program.errors import InputError
from tilewright.program.frontends.aten.rules.registry import Declined
from tilewright.program.ir.ranges import LONGEST, bounded, ranged
from tilewright.program.ir.sizes import Dim, Size, highest, larger, lowest, smaller

_LEAST_USUAL = 16  # the second size that torch meets may be far below most

_stand_ins: WeakKeyDictionary[ShapeEnv, dict[sympy.Symbol, int]] = WeakKeyDictionary()


def size_of(value: Any) -> int:
    """Raises `Declined` or `InputError` for one that is no size of ours."""
    return (
        _converted(value.node.expr, value.node.shape_env) if type(value) is torch.SymInt else value
    )


def shape_of(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(size_of, tensor.shape))


def _converted(expression: Any, environment: ShapeEnv) -> int:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return _stand_ins.get(environment, {}).get(expression) or _ranged(expression, environment)
    parts = [_converted(part, environment) for part in expression.args]
    if isinstance(expression, sympy.Add | sympy.Mul):
        return sum(parts) if expression.is_Add else math.prod(parts)
    if isinstance(expression, sympy.Pow) and type(parts[1]) is int and parts[1] > 0:
        return math.prod([parts[0]] * parts[1])
    if isinstance(expression, FloorDiv):
        return bounded(parts[0] // parts[1])
    if isinstance(expression, PythonMod | Mod) and lowest(parts[0]) >= 0:
        return bounded(parts[0] % parts[1])
    if isinstance(expression, Max | Min | sympy.Max | sympy.Min) and len(parts) == 2:
        return (larger if isinstance(expression, Max | sympy.Max) else smaller)(*parts)
    raise Declined(f"the size {expression} is not supported")


def _ranged(symbol: sympy.Symbol, environment: ShapeEnv) -> int:
    """Torch's guards keep it within its bounds, and a call beyond ours is compiled apart."""
    if symbol not in environment.backed_var_to_val:
        raise Declined("a shape or a number depends on the data")
    bounds, seen = environment.var_to_range[symbol], int(environment.backed_var_to_val[symbol])
    low, high = int(max(bounds.lower, 1)), int(min(bounds.upper, LONGEST))
    usual = max(1 << max(seen - 1, 0).bit_length(), _LEAST_USUAL)
    return ranged(symbol.name, low, high, min(max(usual, low), high))


def equate(groups: Iterable[Sequence[torch.SymInt]]) -> None:
    """From now on the symbols of each group are read as its first."""
    for first, *others in groups:
        environment = first.node.shape_env
        size = _ranged(first.node.expr, environment)
        known = _stand_ins.setdefault(environment, {})
        known |= {symbol.node.expr: size for symbol in (first, *others)}


def bind(symbol: torch.SymInt, size: int) -> None:
    """From now on it is read as this size, which must be one that torch allows it."""
    environment, name = symbol.node.shape_env, symbol.node.expr
    bounds = environment.var_to_range[name]
    # Torch traces with 2 or more, and lets an exported program take 1 as well.
    if highest(size) > bounds.upper or lowest(size) < (bounds.lower if bounds.lower > 2 else 1):
        cause = f"{name} was exported for {bounds.lower} to {bounds.upper}"
        raise InputError("bad_dim", cause, "Stay within that, or export it with a wider range.")
    _stand_ins.setdefault(environment, {})[name] = size


def unbind(symbols: Iterable[torch.SymInt]) -> None:
    for symbol in symbols:
        _stand_ins.pop(symbol.node.shape_env, None)


def stand_ins(dims: tuple[Dim, ...]) -> tuple[ShapeEnv, dict[str, Any]]:
    """Symbols of torch's that have no values, so that a trace with them holds for all, or fails."""
    environment, symbols = ShapeEnv(), {}
    for dim in dims:
        symbols[dim.name] = symbol = environment.create_unbacked_symint()
        environment.constrain_symbol_range(symbol.node.expr, dim.low, dim.high)
    _stand_ins[environment] = {symbols[dim.name].node.expr: Size.of(dim) for dim in dims}
    return environment, symbols
