"""Chooses a kernel among a file's functions, and records it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from tilewright.hardware.accelerator.nki import isa
from tilewright.hardware.accelerator.nki.launch import Jitted
from tilewright.hardware.accelerator.nki.legacy.tensors import Tensor, unwrapped
from tilewright.hardware.accelerator.nki.names import broken
from tilewright.hardware.accelerator.nki.patterns import merged
from tilewright.hardware.accelerator.nki.recorder import ACTIVE, Recorder
from tilewright.hardware.accelerator.nki.recording import Recording
from tilewright.hardware.accelerator.nki.source_lines import located
from tilewright.hardware.accelerator.nki.supplement import supplemented
from tilewright.hardware.accelerator.nki.tiles import Tile
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.handwritten import Expression
from tilewright.program.errors import InputError, Place
from tilewright.program.ir.operators import TensorType
from tilewright.program.spelling import listing, suggestion


class Chosen(NamedTuple):
    function: Callable[..., Any]
    legacy: bool  # whether it is written for `neuronxcc.nki`


def choose(scope: Mapping[str, Any], name: str | None, file: str) -> Chosen:
    """The function of this name, or else the file's only kernel."""
    functions = {n: f for n, f in scope.items() if isinstance(f, Jitted) or inspect.isfunction(f)}
    own = [n for n, f in functions.items() if f.__module__ == scope["__name__"]]
    kernels = [n for n, f in functions.items() if isinstance(f, Jitted)]
    kernels = [n for n in kernels if n in own] or kernels
    if name is None and len(kernels) == 1:
        name = kernels[0]
    if name in functions:
        return _chosen(functions[name])
    if name is not None:
        cause = f"there is no function `{name}`"
        remedy = f"{suggestion(name, own)}The file has: {listing(own) or 'none'}."
        raise InputError("unknown_function", cause, remedy, Place(file))
    if kernels:
        remedy = f"Choose one with --function: {listing(kernels)}."
        raise InputError("ambiguous_function", "the file has several kernels", remedy, Place(file))
    remedy = "Decorate the kernel, or name it with --function."
    raise InputError("no_function", "no function is under @nki.jit", remedy, Place(file))


def _chosen(function: Any) -> Chosen:
    """A plain function is in the API that its file imports."""
    if isinstance(function, Jitted):
        return Chosen(function.function, function.legacy)
    values = function.__globals__.values()
    imported = {v.__name__.partition(".")[0] for v in values if isinstance(v, ModuleType)}
    launches = any(isinstance(value, Jitted) and value.legacy for value in values)
    return Chosen(function, "nki" not in imported and ("neuronxcc" in imported or launches))


def _assign(tile: Tile, value: Tile | float) -> None:
    if not isinstance(value, Tile):
        isa.memset(tile, value)
    elif tile.on_chip and value.on_chip:
        isa.tensor_copy(tile, value)
    else:
        isa.dma_copy(tile, value)


def record(kernel: Chosen, inputs: Mapping[str, object], target: AcceleratorTarget) -> Recording:
    """An input is a tensor's type, an expression, or a value that the kernel gets as it is."""
    function, recorder = kernel.function, Recorder(supplemented(target), _assign)
    token, main = ACTIVE.set(recorder), target.main_memory.print
    try:
        with located(function.__code__.co_filename, function.__code__.co_firstlineno):
            tensors = {
                name: recorder.allocate(given.shape, given.dtype.numpy, main)
                for name, given in inputs.items()
                if isinstance(given, TensorType)
            }
            given = {name: Tensor(t) if kernel.legacy else t for name, t in tensors.items()}
            scope = function.__globals__ | given
            values = {name: _evaluated(name, value, scope) for name, value in inputs.items()}
            results = _results(function(**values | given))
    finally:
        ACTIVE.reset(token)
    return Recording(function.__name__, recorder, tensors, results, kernel.legacy)


def _evaluated(name: str, value: object, scope: dict[str, Any]) -> object:
    if not isinstance(value, Expression):
        return value
    try:
        return eval(value.text, scope)
    except NameError as error:
        cause = f"`{value.text[:80]}` is no tensor type, and the file has no `{error.name}`"
        raise InputError("bad_type", cause, Expression.remedy(name)) from None


def _results(returned: Any) -> tuple[Tile, ...]:
    several = returned if isinstance(returned, tuple | list) else [returned]
    results = tuple(unwrapped(result) for result in several if result is not None)
    for result in results:
        stored = isinstance(result, Tile) and not result.on_chip
        if not stored or merged(result.pattern) != merged([(1, result.storage.kind.period)]):
            remedy = "Return whole tensors that were allocated in nl.shared_hbm."
            raise broken(f"the kernel returns {str(result)[:80]}", remedy)
    return results
