"""The stand-in for `nki.jit`: a kernel, and its launch on a grid of programs."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from operator import index as integer
from typing import Any

from tilewright.hardware.accelerator.nki.names import unsupported
from tilewright.hardware.accelerator.nki.recorder import ACTIVE, Launch, active


class LaunchedWhileLoading(BaseException):
    """The file is a script, and has come to where it runs a kernel on its own data."""


class Jitted:
    """A function under `@nki.jit`. The older API runs a grid's programs on one core, in turn."""

    def __init__(self, function: Callable[..., Any], legacy: bool) -> None:
        self.function, self.legacy = getattr(function, "function", function), legacy
        functools.update_wrapper(self, self.function)

    def __call__(self, *positional: Any, **named: Any) -> Any:
        _require_recorder()
        return self.function(*positional, **named)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        return functools.partial(self._launch, grid if isinstance(grid, tuple) else (grid,))

    def _launch(self, grid: tuple[int, ...], /, *positional: Any, **named: Any) -> Any:
        _require_recorder()
        sizes, recorder, result = tuple(map(integer, grid)), active(), None
        if math.prod(sizes) != 1 and not (self.legacy and min(sizes) > 0):
            raise unsupported(f"a launch on {list(sizes)} cores", "Launch it on one.")
        outer, launch = recorder.launch, Launch(sizes)
        for program in itertools.product(*map(range, sizes)):
            recorder.launch = launch.of(program)
            result = self.function(*positional, **named)
        recorder.launch = outer
        return result


def _require_recorder() -> None:
    if ACTIVE.get(None) is None:
        raise LaunchedWhileLoading


def decorator(legacy: bool) -> Callable[..., Any]:
    """Its options say how to compile and where to run, which changes no instruction."""

    def jit(function: Any = None, **options: Any) -> Any:
        return jit if function is None else Jitted(function, legacy)

    return jit
