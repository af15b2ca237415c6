"""What `tilewright profile` works out: arguments, a report, and a check of the values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.hardware.accelerator.nki import source
from tilewright.hardware.accelerator.nki.loading import opened
from tilewright.hardware.accelerator.nki.names import unsupported
from tilewright.hardware.accelerator.nki.recording import Recording
from tilewright.hardware.accelerator.nki.report import report_of, trace_of, warnings_of
from tilewright.hardware.accelerator.nki.source_lines import place_of
from tilewright.hardware.accelerator.nki.tiles import Site, Tile
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.handwritten import TENSOR_TYPE, Profiled, read_input
from tilewright.program.errors import InputError
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array, DType
from tilewright.program.ir.graph import Graph, Program
from tilewright.program.ir.operators import TensorType
from tilewright.program.spelling import DTYPES, listing, suggestion

REPORT_VERSION = 1
_LEAST_TOLERANCE = 1e-4


def profile_kernel(
    file: str,
    function: str | None,
    inputs: Mapping[str, object],
    target: AcceleratorTarget,
    program: Program | None = None,
) -> Profiled:
    recording = recorded(file, function, inputs, target, program)
    if program:
        _check_fit(recording, program)
    warnings, profile = warnings_of(recording), recording.profile()
    report = {"version": REPORT_VERSION, **report_of(recording, profile), "warnings": warnings}
    if program:
        report["against"] = _compared(recording, program)
    return Profiled(report, trace_of(recording, profile))


def recorded(
    file: str,
    function: str | None,
    inputs: Mapping[str, object],
    target: AcceleratorTarget,
    program: Program | None,
) -> Recording:
    """Executes the file. An argument that `inputs` leaves out has its type from `program`."""
    with opened(file) as scope:
        kernel = source.choose(scope, function, file)
        return source.record(kernel, _arguments(kernel.function, inputs, program), target)


def _arguments(
    kernel: Callable[..., Any], inputs: Mapping[str, object], program: Program | None
) -> dict[str, object]:
    parameters, code = inspect.signature(kernel).parameters, kernel.__code__
    place = place_of(Site(code.co_filename, code.co_firstlineno))
    for name in inputs.keys() - parameters.keys():
        remedy = f"{suggestion(name, parameters)}It takes: {listing(parameters) or 'nothing'}."
        cause = f"`{kernel.__name__}` has no argument `{name}`"
        raise InputError("unknown_input", cause, remedy, place)
    needed = [
        name
        for name, p in parameters.items()
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    found: dict[str, object] = {}
    if program:
        tensors = [n for n in needed if n not in inputs or isinstance(inputs[n], TensorType)]
        types = (node.type for node in program.graph.inputs)
        found |= zip(_paired(tensors, program), types, strict=False)
    found |= inputs
    for name in needed:
        written = str(parameters[name].annotation).strip("'")
        if name not in found and TENSOR_TYPE.fullmatch(written):
            found[name] = read_input(name, written)
        if name not in found:
            remedy = f'Give --input "{name}=f32[128,512]", or a value as in --input {name}=4.'
            raise InputError("missing_type", f"the argument `{name}` has no type", remedy, place)
    return {name: found[name] for name in parameters if name in found}


def _paired(names: Sequence[str], program: Program) -> Sequence[str]:
    """The kernel's tensors in the program's order: by name if the names agree, else by position."""
    return program.arguments if set(names) == set(program.arguments) else names


def _type(tile: Tile) -> TensorType:
    return TensorType(DTYPES.get(tile.dtype, tile.storage.kind.buffer.dtype), tile.shape)


def _check_fit(recording: Recording, program: Program) -> None:
    graph, names = program.graph, _paired(list(recording.arguments), program)
    takes = [_type(recording.arguments[name]) for name in names]
    if takes != [node.type for node in graph.inputs]:
        raise _misfit("takes", takes, [node.type for node in graph.inputs])
    gives = [_type(tile) for tile in recording.results]
    if [_squeezed(t.shape) for t in gives] != [_squeezed(node.shape) for node in graph.outputs]:
        raise _misfit("returns", gives, [node.type for node in graph.outputs])


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _misfit(verb: str, kernel: Sequence[TensorType], program: Sequence[TensorType]) -> InputError:
    ours, theirs = (listing(map(str, types)) or "nothing" for types in (kernel, program))
    cause = f"the kernel {verb} {ours}, but the program {verb} {theirs}"
    return InputError("mismatched_program", cause, "Make them agree, with --input or --dim.")


def _compared(recording: Recording, program: Program) -> dict[str, Any]:
    """Run both on one seeded random input. It is a test, not a proof."""
    graph = program.graph
    arrays, wanted = _trial(graph)
    by_name = dict(zip(_paired(list(recording.arguments), program), arrays, strict=True))
    execution = recording.run([by_name[name] for name in recording.arguments])
    if execution.strayed:
        what = "the result of an indirect access outside its tensor"
        raise unsupported(what, "Leave --against out, or give the tensor more rows.")
    error, tolerance = _error(execution.outputs, wanted), _tolerance(graph)
    if error > tolerance:  # the program itself may be ill-conditioned in its own dtypes
        own = _error(interpret(graph, arrays, rounded=True), wanted)
        tolerance = max(tolerance, 4 * own if np.isfinite(own) else 0)
    return {
        "program": program.name,
        "matches": error <= tolerance,
        "error": error if np.isfinite(error) else None,
        "tolerance": tolerance,
        "out_of_range": sorted(execution.out_of_range),
    }


def _trial(graph: Graph) -> tuple[list[Array], list[Array]]:
    """Inputs and the program's results: normal ones, or small positive ones if it needs them."""
    random = np.random.default_rng(0)
    for draw in (random.standard_normal, lambda shape: random.uniform(0.01, 0.1, shape)):
        arrays = [
            node.dtype.round(np.asarray(draw(node.shape), np.float32))
            if node.dtype.is_float
            else random.integers(0, 2 if node.dtype is DType.BOOL else 8, node.shape)
            for node in graph.inputs
        ]
        wanted = interpret(graph, arrays)
        if all(np.all(np.abs(values) < graph.storage.largest) for values in wanted):
            break
    return arrays, wanted


def _tolerance(graph: Graph) -> float:
    dtypes = {node.dtype for node in graph.nodes if node.dtype.is_float and node.dtype.is_stored}
    return max([_LEAST_TOLERANCE, *(4 * dtype.epsilon for dtype in dtypes)])


def _error(results: Sequence[Array], wanted: Sequence[Array]) -> float:
    """The largest difference, over the wanted element's size plus that of a typical one."""
    worst = 0.0
    for result, exact in zip(results, wanted, strict=True):
        got, finite = np.reshape(result, np.shape(exact)), np.isfinite(exact)
        if not (np.isfinite(got) == finite).all() or (got != exact)[np.isinf(exact)].any():
            return np.inf
        if finite.any():
            got, exact = got[finite], exact[finite].astype(np.float64)
            scale = np.abs(exact) + (np.sqrt(np.mean(exact**2)) or 1)
            worst = max(worst, float(np.max(np.abs(got - exact) / scale)))
    return worst
