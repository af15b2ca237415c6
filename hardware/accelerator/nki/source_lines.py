"""Finds the user's line behind an instruction or an exception, and says what went wrong there."""

from __future__ import annotations

import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from tilewright.hardware.accelerator.nki.names import unsupported
from tilewright.hardware.accelerator.nki.tiles import Site
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.source_text import place_in
from tilewright.program.spelling import suggestion

_OWN_FILES = os.path.dirname(__file__) + os.sep
_SHORT = {"nki.isa": "nisa", "nki.language": "nl"}
_AWS = ("nki", "neuronxcc")


def current_site() -> Site:
    """The innermost line that is the user's."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_FILES):
        frame = frame.f_back
    return Site(frame.f_code.co_filename, frame.f_lineno)


def place_of(site: Site) -> Place:
    return place_in(*site, linecache.getline(*site), 0)


def top_folder(file: str) -> str:
    """That of the outermost package that has the file, or else the file's own."""
    folder = os.path.dirname(os.path.abspath(file))
    while is_package(folder) and is_package(above := os.path.dirname(folder)) and above != folder:
        folder = above
    return folder


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def is_beside(other: str, file: str) -> bool:
    """Whether it is a neighbour of the file, or in the same package."""
    top, path = top_folder(file), Path(os.path.abspath(other))
    if not (path.is_relative_to(top) and os.path.isfile(path)):
        return False
    parts = path.relative_to(top).parts
    return len(parts) == 1 or (is_package(top) and "site-packages" not in parts)


@contextmanager
def located(file: str, line: int = 0) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        where = error.filename or file, error.lineno or 0, error.text or "", error.offset or 0
        raise InputError("syntax_error", error.msg, "Correct it.", place_in(*where)) from None
    except (Exception, SystemExit) as error:
        site = Site(file, line)
        for frame, number in traceback.walk_tb(error.__traceback__):
            if is_beside(frame.f_code.co_filename, file):
                site = Site(frame.f_code.co_filename, number)
        raise _explained(error).at(place_of(site)) from None


def _explained(error: BaseException) -> InputError:
    if isinstance(error, InputError):
        return error
    if isinstance(error, AttributeError) and error.name and (owner := _owner(error.obj)):
        remedy = f"{suggestion(error.name, dir(error.obj))}docs/guide/profile.md lists what is."
        return unsupported(owner + error.name, remedy)
    remedy = "Correct the kernel, or the sizes that it is given."
    if isinstance(error, ImportError):
        remedy = "Install the module, add its folder to PYTHONPATH, or take the import out."
        if (error.name or "").partition(".")[0] in _AWS:
            remedy = "Of AWS's packages there are only parts of nki and neuronxcc.nki."
    cause = f"{type(error).__name__}: {str(error)[:300]}".removesuffix(": ")
    return InputError("kernel_failed", cause, remedy)


def _owner(value: object) -> str:
    """How a message names a module or a tensor of the stand-in."""
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _AWS:
        return _SHORT.get(value.__name__, value.__name__) + "."
    ours = type(value).__module__.startswith(str(__package__))
    return "a tensor's " if ours and hasattr(value, "shape") else ""
