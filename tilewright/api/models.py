"""Models and saved plans on this machine's disk: reading them, and doing a model's job."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from tilewright.api.model_kinds import refuse_function
from tilewright.hardware.backend import load_target
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import INSTALLED
from tilewright.program.errors import InputError, Place
from tilewright.program.gradients import model_with_gradients
from tilewright.program.ir.model import Model
from tilewright.server.settings import read_settings
from tilewright.server.store.cache.sql import opened_cache
from tilewright.synthesis.driver.pool import SearchPool, cores
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.storage import (
    WEIGHTS,
    Saved,
    fitted,
    load_plan,
    load_weights,
)

_MOST_PROCESSES = 16


def read_onnx(
    path: str | os.PathLike[str],
    dims: Mapping[str, int],
    inputs: Mapping[str, str],
    function: str | None = None,
    spare_dims: bool = False,
    grad: Sequence[str] = (),
) -> Model:
    from tilewright.program.frontends.onnx.entry import read_model  # a saved plan runs without ONNX

    refuse_function(path, function)
    limits = read_settings().limits
    model = read_model(path, dims, inputs, limits, spare_dims=spare_dims)
    with _located(Path(path)):
        return model_with_gradients(model, grad, limits)


@contextmanager
def local_pool(
    target: str, cache: bool, processes: int | None = None, threads: int | None = None
) -> Iterator[SearchPool]:
    """One process for each core, unless told. None is started before it has a search to do."""
    settings, count = read_settings(), processes or min(cores(), _MOST_PROCESSES)
    limits = settings.child_limits._replace(niceness=0)  # there is no API to yield to
    with (
        opened_cache(settings) if cache else nullcontext() as opened,
        SearchPool(target, opened, limits, count, threads) as pool,
    ):
        yield pool


def read_saved(path: Path) -> Saved:
    """A saved plan without its weights."""
    with _located(path):
        return load_plan(_content(path))


def with_weights(saved: Saved, path: Path) -> Plan:
    """`path` is that of the plan."""
    with _located(beside := path.with_name(WEIGHTS)):
        return replace(saved.plan, weights=load_weights(saved, _content(beside)))


def target_of(saved: Saved, path: Path, given: str | None, threads: int | None = None) -> Target:
    """The target that a plan was made for. One that is not installed must be given."""
    name = saved.report["target"]
    with _located(path):
        target = load_target(given or name, threads) if given or name in INSTALLED else None
        if target is None or target.name != name:
            remedy = "Give that target with --target, or optimize the model for another."
            raise InputError("unknown_target", f"the plan was made for {name}", remedy)
        return fitted(saved.plan, target, saved.report, threads)


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        code = "file_not_found" if isinstance(error, FileNotFoundError) else "file_unreadable"
        remedy = f"Check the path, and keep a plan and its {WEIGHTS} in one folder."
        raise InputError(code, f"the file cannot be read: {error.strerror}", remedy) from None


@contextmanager
def _located(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.at(Place(str(path))) from None
