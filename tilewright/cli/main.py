"""The commands and their flags. Each imports its work when it runs, so `--help` is instant."""

import json
import sys
import traceback
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer import Argument, Option

import tilewright
from tilewright.cli.flags import models, service
from tilewright.cli.flags.optimize import optimize, run
from tilewright.cli.flags.options import Dims, Json, Types
from tilewright.cli.flags.profile import profile
from tilewright.cli.output.terminal import print_error
from tilewright.program.errors import InputError

NEGATIVE_ANSWER, BAD_INPUT, BUG = 1, 2, 70

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """A superoptimizer for tensor programs: NumPy in, a proved and tuned kernel out."""
    if version:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


app.command()(optimize)


@app.command()
def verify(
    left: Annotated[
        str, Argument(metavar="FILE", help="A file with `left` and `right`, or A.py:f.")
    ],
    right: Annotated[
        str | None, Argument(metavar="[OTHER]", help="The program to replace it, as B.py:g.")
    ] = None,
    dims: Dims = None,
    types: Types = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Answer `unknown` after this.  [default: 40]")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the proof or counterexample goes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Prove two programs equal, or find inputs on which they differ."""
    from tilewright.cli.commands import verify as verifying

    if not verifying.verify((left, right), dims or [], types or [], budget, out, as_json):
        raise typer.Exit(NEGATIVE_ANSWER)


app.command()(run)
app.command()(profile)
models.register(app)
service.register(app)


@app.command()
def targets(as_json: Json = False) -> None:
    """List the installed targets."""
    from tilewright.cli.output.summary import print_targets
    from tilewright.server.catalogue import catalogue

    if as_json:
        print(json.dumps(asdict(catalogue()), indent=2))
    else:
        print_targets()


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = typer.main.get_command(app)
    try:
        status = command.main(words, "tilewright", standalone_mode=False)
    except Exception as error:
        status, problem = _diagnose(error)
        print_error(problem["detail"])
        if "--json" in words:
            print(json.dumps({"error": problem}, indent=2))
    sys.exit(status or 0)


def _diagnose(error: Exception) -> tuple[int, dict[str, Any]]:
    """The exit status, and the error as `--json` gives it."""
    if isinstance(error, InputError):
        place = asdict(error.place) if error.place else {}
        located = {name: place[name] for name in ("file", "line", "column") if place.get(name)}
        return BAD_INPUT, {"code": error.code, "detail": str(error)} | located
    if isinstance(error, typer.TyperException):
        path = getattr(getattr(error, "ctx", None), "command_path", "tilewright")
        return BAD_INPUT, {
            "code": "usage",
            "detail": f"{error.format_message()}\nSee {path} --help.",
        }
    if isinstance(error, tilewright.NoProvedKernel):
        return NEGATIVE_ANSWER, {"code": "no_proved_kernel", "detail": str(error)}
    if isinstance(error, tilewright.SolverDied):
        return NEGATIVE_ANSWER, {"code": "solver_died", "detail": str(error)}
    if isinstance(error, tilewright.ServiceError):
        wrong_address = error.code in ("unreachable", "bad_reply") or error.status in (
            401,
            403,
            404,
        )
        problem = {"code": error.code, "detail": error.detail}
        return BAD_INPUT if wrong_address else NEGATIVE_ANSWER, problem
    if isinstance(error, MemoryError):
        return NEGATIVE_ANSWER, {"code": "out_of_memory", "detail": "the memory ran out"}
    traceback.print_exception(error)
    detail = f"this is a bug in Tilewright, not in your input: {type(error).__name__}: {error}"
    return BUG, {"code": "internal_error", "detail": detail}
