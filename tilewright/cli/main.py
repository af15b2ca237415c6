"""The entry point, which turns every error into a message and an exit status."""

import atexit
import gc
import json
import sys
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NoReturn

import typer

import tilewright
from tilewright.cli.flags import NEGATIVE_ANSWER, app
from tilewright.cli.output.terminal import print_error
from tilewright.program.errors import InputError

BAD_INPUT, BUG = 2, 70
_NOT_OURS = 401, 403, 404  # statuses that mean a wrong URL or token


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        _collect_rarely(words)
    command = typer.main.get_command(app)
    try:
        status = command.main(words, "tilewright", standalone_mode=False)
    except Exception as error:
        status, problem = _diagnose(error)
        print_error(problem["detail"])
        if "--json" in words:
            print(json.dumps({"error": problem}, indent=2))
    sys.exit(status or 0)


def _collect_rarely(words: Sequence[str]) -> None:
    """For a process that is ours. What imports and searches make lives to its end, so looking for
    cycles only costs time. But a cycle may hold a model's weights."""
    atexit.register(_skip_last_collection)
    if words[:1] == ["optimize"] and not any(
        word.lower().endswith((".onnx", ".pt2", ".mlir")) for word in words
    ):
        gc.set_threshold(100_000, 10, 10)


def _skip_last_collection() -> None:
    """Triton, which torch may load, would list all that it then takes for leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _diagnose(error: Exception) -> tuple[int, dict[str, Any]]:
    """The exit status, and the error as `--json` gives it."""
    if isinstance(error, InputError):
        place = asdict(error.place) if error.place else {}
        located = {name: place[name] for name in ("file", "line", "column") if place.get(name)}
        return BAD_INPUT, {"code": error.code, "detail": str(error)} | located
    if isinstance(error, typer.TyperException):
        path = getattr(getattr(error, "ctx", None), "command_path", "tilewright")
        detail = f"{error.format_message()}\nSee {path} --help."
        return BAD_INPUT, {"code": "usage", "detail": detail}
    if isinstance(error, tilewright.NoProvedKernel):
        return NEGATIVE_ANSWER, {"code": "no_proved_kernel", "detail": str(error)}
    if isinstance(error, tilewright.SolverDied):
        return NEGATIVE_ANSWER, {"code": "solver_died", "detail": str(error)}
    if isinstance(error, tilewright.ServiceError):
        wrong_address = error.code in ("unreachable", "bad_reply") or error.status in _NOT_OURS
        problem = {"code": error.code, "detail": error.detail}
        return BAD_INPUT if wrong_address else NEGATIVE_ANSWER, problem
    if isinstance(error, MemoryError):
        return NEGATIVE_ANSWER, {"code": "out_of_memory", "detail": "the memory ran out"}
    traceback.print_exception(error)
    detail = f"this is a bug in Tilewright, not in your input: {type(error).__name__}: {error}"
    return BUG, {"code": "internal_error", "detail": detail}
