"""Reads the file of times that `on_device.py` writes."""

from __future__ import annotations

import json
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.source_text import read_bytes
from tilewright.program.limits import DEFAULT_LIMITS

FORMAT, VERSION = "tilewright-times", 1
_REMEDY = "Give the file that on_device.py wrote, whole and unchanged."


class _Record(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class Outcome(_Record):
    """Of one candidate. One that `failed` could not be compiled, run or timed."""

    id: Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
    status: Literal["timed", "wrong", "failed"]
    time_us: Annotated[float, Field(ge=1e-3, le=1e12)] | None = None
    sdk: Annotated[str, Field(pattern="^[ -~]{0,100}$")] = ""
    detail: str = ""

    @model_validator(mode="after")
    def _has_its_time(self) -> Self:
        if self.status == "timed" and self.time_us is None:
            raise ValueError("it is timed, but has no time_us")
        return self


class KernelTimes(_Record):
    name: str
    key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    candidates: Annotated[list[Outcome], Field(min_length=1)]

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if len({one.id for one in self.candidates}) < len(self.candidates):
            raise ValueError("it lists a candidate twice")
        return self


class Times(_Record):
    version: int
    target: str
    kernels: Annotated[list[KernelTimes], Field(min_length=1)]


def read_times(file: str) -> Times:
    document = _document(file)
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("bad_times", "this is no file of times", _REMEDY, Place(file))
    if type(version := document.get("version")) is int and version != VERSION:
        cause = f"version {version!r:.40} of the format is unknown"
        raise InputError("unknown_version", cause, "Upgrade Tilewright.", Place(file))
    try:
        return Times.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in fault["loc"])
        cause = f"{where[1:]}: {fault['msg'].removeprefix('Value error, ')}"
        raise InputError("bad_times", cause, _REMEDY, Place(file)) from None


def _document(file: str) -> object:
    content = read_bytes(file)
    if len(content) > DEFAULT_LIMITS.source_bytes:
        cause = f"it is past the limit of {DEFAULT_LIMITS.source_bytes:,} bytes"
        raise InputError("bad_times", cause, "Time fewer kernels, with --kernel.", Place(file))
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        place = Place(file, error.lineno, error.colno)
        raise InputError("bad_times", f"it is not JSON: {error.msg}", _REMEDY, place) from None
    except (ValueError, RecursionError):
        raise InputError("bad_times", "it is not JSON text", _REMEDY, Place(file)) from None
