"""Executes a user's kernel file against the stand-in, and locates whatever goes wrong in it."""

from __future__ import annotations

import functools
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import ModuleType
from typing import Any

from tilewright.hardware.accelerator.nki import arithmetic, isa, language
from tilewright.hardware.accelerator.nki.names import broken, unsupported
from tilewright.hardware.accelerator.nki.recorder import ACTIVE, Recorder, active
from tilewright.hardware.accelerator.nki.recording import Recording
from tilewright.hardware.accelerator.nki.tiles import Site, Tile, merged
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.source_text import decode, place_in, read_bytes
from tilewright.program.ir.operators import TensorType
from tilewright.program.limits import DEFAULT_LIMITS
from tilewright.program.spelling import listing, suggestion

_MODULE = "profiled_kernel"
_SHORT = {"nki": "nki", "nki.isa": "nisa", "nki.language": "nl", "nki.typing": "nki.typing"}


class Jitted:
    """A function under `@nki.jit`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *positional: Any, **named: Any) -> Any:
        active()
        return self.function(*positional, **named)


class _Annotation:
    """`nki.typing.tensor`, which says nothing that the stand-in needs."""

    def __class_getitem__(cls, _: object) -> type:
        return cls


def _jit(function: Any = None, **options: Any) -> Any:
    return _jit if function is None else Jitted(function)


def _modules() -> dict[str, ModuleType]:
    contents: dict[str, Mapping[str, object]] = {
        "nki": {"jit": _jit, "simulate": lambda kernel: kernel, "__path__": []},
        "nki.isa": _public(isa),
        "nki.language": _public(language) | arithmetic.FUNCTIONS,
        "nki.typing": dict.fromkeys(("tensor", "mutable_tensor"), _Annotation),
    }
    modules = {name: ModuleType(name) for name in contents}
    for name, module in modules.items():
        vars(module).update(contents[name])
        if name != "nki":
            setattr(modules["nki"], name.removeprefix("nki."), module)
    return modules


def _public(module: ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


@contextmanager
def opened(file: str) -> Iterator[dict[str, Any]]:
    """The file's globals. Until the end, `nki` is the stand-in, the file's neighbours can be
    imported, and what it prints goes to stderr."""
    text = decode(read_bytes(file), file, DEFAULT_LIMITS, python=True)
    module, folder = ModuleType(_MODULE), os.path.dirname(os.path.abspath(file))
    module.__file__ = file
    before, path, quiet = dict(sys.modules), list(sys.path), sys.dont_write_bytecode
    ours = _modules() | {_MODULE: module}
    sys.modules.update(ours)
    sys.path.append(folder)
    sys.dont_write_bytecode = True
    linecache.checkcache()
    try:
        with redirect_stdout(sys.stderr):
            with _located(file):
                exec(compile(text, file, "exec", dont_inherit=True), vars(module))
            yield vars(module)
    finally:
        sys.path[:], sys.dont_write_bytecode = path, quiet
        for name in sys.modules.keys() - before.keys() - ours.keys():
            if os.path.dirname(getattr(sys.modules[name], "__file__", None) or "") == folder:
                del sys.modules[name]
        for name in ours:
            sys.modules.pop(name, None)
        sys.modules.update({name: before[name] for name in ours if name in before})


def choose(scope: Mapping[str, Any], name: str | None, file: str) -> Callable[..., Any]:
    """The function of this name, or else the file's only kernel."""
    functions = {n: f for n, f in scope.items() if isinstance(f, Jitted) or inspect.isfunction(f)}
    own = [n for n, f in functions.items() if f.__module__ == _MODULE]
    kernels = [n for n, f in functions.items() if isinstance(f, Jitted)]
    kernels = [n for n in kernels if n in own] or kernels
    if name is None and len(kernels) == 1:
        name = kernels[0]
    if name in functions:
        function: Callable[..., Any] = getattr(functions[name], "function", functions[name])
        return function
    if name is not None:
        cause = f"there is no function `{name}`"
        remedy = f"{suggestion(name, own)}The file has: {listing(own) or 'none'}."
        raise InputError("unknown_function", cause, remedy, Place(file))
    if kernels:
        remedy = f"Choose one with --function: {listing(kernels)}."
        raise InputError("ambiguous_function", "the file has several kernels", remedy, Place(file))
    remedy = "Decorate the kernel, or name it with --function."
    raise InputError("no_function", "no function is under @nki.jit", remedy, Place(file))


def _assign(tile: Tile, value: Tile | float) -> None:
    if not isinstance(value, Tile):
        isa.memset(tile, value)
    elif tile.on_chip and value.on_chip:
        isa.tensor_copy(tile, value)
    else:
        isa.dma_copy(tile, value)


def record(
    function: Callable[..., Any], inputs: Mapping[str, object], target: AcceleratorTarget
) -> Recording:
    """An input is a tensor's type, or a Python value that the kernel gets as it is."""
    recorder, code = Recorder(target, _assign), function.__code__
    token = ACTIVE.set(recorder)
    try:
        with _located(code.co_filename, code.co_firstlineno):
            tensors = {
                name: recorder.allocate(given.shape, given.dtype.numpy, target.main_memory.print)
                for name, given in inputs.items()
                if isinstance(given, TensorType)
            }
            results = _results(function(**{**inputs, **tensors}))
    finally:
        ACTIVE.reset(token)
    return Recording(function.__name__, recorder, tensors, results)


def _results(returned: Any) -> tuple[Tile, ...]:
    several = isinstance(returned, tuple | list)
    results = () if returned is None else tuple(returned) if several else (returned,)
    for result in results:
        stored = isinstance(result, Tile) and not result.on_chip
        if not stored or merged(result.pattern) != merged([(1, result.storage.kind.period)]):
            remedy = "Return whole tensors that were allocated in nl.shared_hbm."
            raise broken(f"the kernel returns {str(result)[:80]}", remedy)
    return results


def place_of(site: Site) -> Place:
    return place_in(*site, linecache.getline(*site), 0)


@contextmanager
def _located(file: str, line: int = 0) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        where = error.filename or file, error.lineno or 0, error.text or "", error.offset or 0
        raise InputError("syntax_error", error.msg, "Correct it.", place_in(*where)) from None
    except (Exception, SystemExit) as error:
        folder = os.path.dirname(os.path.abspath(file))
        site = Site(file, line)
        for frame, number in traceback.walk_tb(error.__traceback__):
            name = frame.f_code.co_filename
            if name == file or (os.path.dirname(name) == folder and os.path.isfile(name)):
                site = Site(name, number)
        raise _explained(error).at(place_of(site)) from None


def _explained(error: BaseException) -> InputError:
    if isinstance(error, InputError):
        return error
    if isinstance(error, AttributeError) and error.name:
        owner = "a tensor's " if isinstance(error.obj, Tile) else ""
        if isinstance(error.obj, ModuleType) and error.obj.__name__ in _SHORT:
            owner = f"{_SHORT[error.obj.__name__]}."
        if owner:
            remedy = f"{suggestion(error.name, dir(error.obj))}docs/guide/profile.md lists what is."
            return unsupported(owner + error.name, remedy)
    remedy = "Correct the kernel, or the sizes that it is given."
    if isinstance(error, ImportError):
        remedy = "Of AWS's packages there are only nki, nki.isa, nki.language and nki.typing."
    cause = f"{type(error).__name__}: {str(error)[:300]}".removesuffix(": ")
    return InputError("kernel_failed", cause, remedy)
