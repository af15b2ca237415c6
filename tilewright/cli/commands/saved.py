"""Reads a saved plan for a command."""

from __future__ import annotations

import os
from pathlib import Path

from tilewright.api.arrays import Signature
from tilewright.api.request import Request, located
from tilewright.cli.output.terminal import print_warning
from tilewright.hardware.backend import load_target
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import INSTALLED
from tilewright.program.errors import InputError
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.storage import WEIGHTS, Saved, fitted, load_plan


def read_saved(request: Request) -> Saved:
    """A saved plan without its weights."""
    with located(request.file):
        if request.grad:
            cause = "a saved plan cannot be differentiated"
            raise InputError("bad_argument", cause, "Give `--grad` with its model.")
        saved = load_plan(_content(request.file))
    if request.inputs or request.function or request.dims:
        ports = Signature.of_plan(saved.plan).ports
        takes = ", ".join(f"{port.name}: {tensor}" for port, tensor in ports)
        print_warning(f"a plan's sizes are fixed, and this one takes {takes}")
    return saved


def with_weights(saved: Saved, request: Request) -> Plan:
    with located(beside := request.file.with_name(WEIGHTS)):
        return saved.with_weights(_content(beside))


def target_of(saved: Saved, request: Request) -> Target:
    """The target that a plan was made for. One that is not installed must be given."""
    name, threads = saved.report["target"], request.policy.threads
    given = None if request.target == Request.target else os.fspath(request.target)
    with located(request.file):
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
