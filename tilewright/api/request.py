"""What a caller asks to have optimized, checked, and reading its program or model."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from types import FunctionType
from typing import Any

from tilewright.api.live_function import read_function
from tilewright.hardware.backend import load_target
from tilewright.program.errors import InputError, Place
from tilewright.program.files import read_file
from tilewright.program.frontends.models import ONNX, STABLEHLO, TAKEN, format_of, read_any_model
from tilewright.program.gradients import model_with_gradients, with_gradients
from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Model
from tilewright.program.ir.ranges import Given, read_size
from tilewright.server.settings import read_settings
from tilewright.synthesis.driver.compile import Job
from tilewright.synthesis.policy import Policy

Source = Any  # a function, a path, or a model in memory
_HEAD = 4096
_PROGRAMS = ".py", ".json", ""  # suffixes


@dataclass
class Request:
    """Building one reads no file, but raises `InputError` for values of the wrong type."""

    source: Source
    dims: Given
    inputs: Mapping[str, str]
    function: str | None = None
    grad: Sequence[str] = ()
    target: str | os.PathLike[str] = "trn1"
    policy: Policy = field(default_factory=Policy)
    cache: bool = True
    spare_dims: bool = False  # whether a model may lack some of `dims`

    def __post_init__(self) -> None:
        self.grad = _checked_names(self.grad)
        self.dims, self.inputs = checked_sizes(self.dims), _checked_types(self.inputs)

    @property
    def file(self) -> Path:
        assert isinstance(self.source, str | os.PathLike)
        return Path(self.source)

    def program(self) -> Program:
        """Without its gradients."""
        dims, inputs, limits = self.dims, self.inputs, read_settings().limits
        if isinstance(self.source, str | os.PathLike):
            with _told_what_we_take(self.file):
                return read_file(
                    self.file, function=self.function, dims=dims, inputs=inputs, limits=limits
                )
        if not isinstance(self.source, FunctionType):
            cause = f"a {type(self.source).__name__} is no program or model"
            raise InputError("bad_argument", cause, TAKEN)
        if self.function is not None:
            cause = "`function` chooses among those of a file, but a function was given"
            raise InputError("bad_argument", cause, "Leave `function` out.")
        return read_function(self.source, dims, inputs, limits)

    def job(self) -> Job:
        program = with_gradients(self.program(), self.grad, read_settings().limits)
        return Job(program, load_target(os.fspath(self.target), self.policy.threads), self.policy)

    def model(self) -> Model:
        refuse_function(self.place, self.function)
        limits = read_settings().limits
        model = read_any_model(self.source, self.dims, self.inputs, limits, self.spare_dims)
        with located(self.place):
            return model_with_gradients(model, self.grad, limits)

    @property
    def place(self) -> Path:
        """What an error names."""
        return Path(self.source if isinstance(self.source, str | os.PathLike) else "model")

    @property
    def can_be_uploaded(self) -> bool:
        """A `.pt2` file can hold a pickle, so a service never reads one."""
        is_file = isinstance(self.source, str | os.PathLike)
        return is_file and format_of(self.source) in (ONNX, STABLEHLO)


def is_model(source: Source) -> bool:
    return format_of(source) is not None


def is_plan(path: Path) -> bool:
    """By its first field, since a JSON graph may have any name."""
    return path.suffix.lower() == ".json" and b'"tilewright-plan"' in head_of(path)


def head_of(path: Path) -> bytes:
    """A file's first ASCII characters, also if it is in UTF-16; nothing if it cannot be read."""
    try:
        if not path.is_file():  # looking into a pipe would empty it
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD).replace(b"\0", b"")
    except (OSError, ValueError):
        return b""


def refuse_function(model: str | os.PathLike[str], function: str | None) -> None:
    if function is not None:
        cause = "`function` chooses among those of a Python file, but this is a model"
        raise InputError("bad_argument", cause, "Leave it out.", Place(os.fspath(model)))


@contextmanager
def located(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.at(Place(str(path))) from None


@contextmanager
def _told_what_we_take(path: Path) -> Iterator[None]:
    """A file of any name may hold NumPy source, but one that does not may be of another kind."""
    try:
        yield
    except InputError as error:
        if error.code not in ("not_text", "syntax_error") or path.suffix.lower() in _PROGRAMS:
            raise
        raise InputError(error.code, error.cause, TAKEN, error.place) from None


def _checked_names(grad: object) -> tuple[str, ...]:
    names = (grad,) if isinstance(grad, str) else grad
    if not isinstance(names, tuple | list) or not all(isinstance(name, str) for name in names):
        cause = f"`grad` cannot be {str(grad)[:100]}"
        raise InputError("bad_argument", cause, 'Give names of arguments, as in ["w", "b"].')
    return tuple(names)


def checked_sizes(dims: Mapping[str, object]) -> dict[str, int | str]:
    sizes: dict[str, int | str] = {}
    for name, size in dims.items():
        if isinstance(size, str) and ":" in size:
            read_size(name, size)
        elif isinstance(size, bool) or not isinstance(size, Integral):
            remedy = 'Give an integer, or a range such as "1:4096".'
            raise InputError("bad_argument", f"{name} cannot be {size!r}", remedy)
        sizes[name] = "".join(size.split()) if isinstance(size, str) else int(size)
    return sizes


def _checked_types(inputs: Mapping[str, object]) -> dict[str, str]:
    for name, text in inputs.items():
        if not isinstance(text, str):
            cause = f"the type of {name} must be a string, not a {type(text).__name__}"
            raise InputError("bad_argument", cause, 'Write it as in "bf16[512, 2048]".')
    return {name: str(text) for name, text in inputs.items()}
