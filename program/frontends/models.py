"""Chooses the reader for a model: by a file's suffix, or by an object's class.

Each reader is imported when it is needed, since torch and JAX are optional and slow to load."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any

from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.source_text import read_bytes
from tilewright.program.ir.model import Model, model_name
from tilewright.program.ir.ranges import Given
from tilewright.program.limits import Limits

ONNX, TORCH, STABLEHLO = ".onnx", ".pt2", ".mlir"
_CLASSES = {
    ("onnx", "ModelProto"): ONNX,
    ("torch", "ExportedProgram"): TORCH,
    ("jax", "Lowered"): STABLEHLO,
}
TAKEN = (
    "Give NumPy source (.py), a graph (.json), ONNX (.onnx), a torch.export program (.pt2) or "
    "StableHLO (.mlir); or in Python a function, a ModelProto, an ExportedProgram, or what "
    "jax.jit(f).lower(...) returns."
)
_LARGEST = Limits(source_bytes=1 << 31)


def format_of(source: object) -> str | None:
    """None for what is no model."""
    if isinstance(source, str | os.PathLike):
        suffix = PurePath(source).suffix.lower()
        return suffix if suffix in _CLASSES.values() else None
    return _CLASSES.get((type(source).__module__.partition(".")[0], type(source).__name__))


def read_any_model(
    source: Any, dims: Given, inputs: Mapping[str, str], limits: Limits, spare_dims: bool = False
) -> Model:
    file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if (kind := format_of(source)) == ONNX:
        from tilewright.program.frontends.onnx import entry

        if file:
            return entry.read_model(file, dims, inputs, limits, spare_dims=spare_dims)
        content = source.SerializeToString()
        return entry.read_model_bytes(content, dims=dims, inputs=inputs, limits=limits)
    if kind == STABLEHLO:
        text = read_bytes(file, _LARGEST) if file else source.as_text(debug_info=True).encode()
        return read_stablehlo(text, file or "model", {} if spare_dims else dims, inputs, limits)
    try:
        _require("torch", inputs)
        from tilewright.program.frontends.aten.exported import loaded, read_exported

        program = loaded(file) if file else source
        return read_exported(program, model_name(file or "model"), dims, limits, spare_dims)
    except InputError as error:
        raise error.at(Place(file or "model")) from None


def read_stablehlo(
    content: bytes, file: str, dims: Given, inputs: Mapping[str, str], limits: Limits
) -> Model:
    try:
        _require("jax", inputs)
        for name in dims:
            cause = f"the model has no size {name}: those of StableHLO are fixed"
            raise InputError("unknown_dim", cause, "Lower it again for other sizes.")
        from tilewright.program.frontends.stablehlo.reader import read_module

        return read_module(content, file, limits)
    except InputError as error:
        raise error.at(Place(file)) from None


def _require(extra: str, inputs: Mapping[str, str]) -> None:
    if find_spec(extra) is None:
        remedy = f'Install it with `pip install "tilewright[{extra}]"`.'
        raise InputError("missing_extra", f"reading this model needs {extra}", remedy)
    if inputs:
        cause = "this format has the types of its inputs, and they cannot be changed"
        raise InputError("bad_argument", cause, "Leave `--input` out, and export it with those.")
