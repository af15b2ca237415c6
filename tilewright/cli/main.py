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
from tilewright.cli.profiling import profile
from tilewright.cli.terminal import print_error
from tilewright.program.errors import InputError

NEGATIVE_ANSWER, BAD_INPUT, BUG = 1, 2, 70

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

File = Annotated[Path, Argument(metavar="FILE", help="A NumPy program (.py) or a graph (.json).")]
Function = Annotated[
    str | None, Option(metavar="NAME", help="The function to read, if the file has several.")
]
Target = Annotated[str, Option(metavar="NAME", help="An installed target, or a target file.")]
Dims = Annotated[
    list[str] | None, Option("--dim", metavar="M=512", help="Override a size. May be repeated.")
]
Types = Annotated[
    list[str] | None,
    Option("--input", metavar="x=bf16[8,4]", help="Give an argument's type. May be repeated."),
]
Budget = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Return the best kernel found in this time.  [default: 60]"),
]
NoCache = Annotated[
    bool, Option("--no-cache", help="Neither read nor write anything learned before.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value to stdout, and nothing else.")]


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


@app.command()
def optimize(
    file: File,
    function: Function = None,
    target: Target = "trn1",
    dims: Dims = None,
    types: Types = None,
    budget: Budget = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Where the files go.  [default: out/FUNCTION; none with --json]"
        ),
    ] = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Find the fastest kernel that is proved equal to a program."""
    from tilewright.cli import commands

    job = commands.read_flags(file, function, target, dims or [], types or [], budget)
    commands.optimize(job, file, out, not no_cache, as_json)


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
    from tilewright.cli import verifying

    if not verifying.verify((left, right), dims or [], types or [], budget, out, as_json):
        raise typer.Exit(NEGATIVE_ANSWER)


@app.command()
def run(
    file: File,
    inputs: Annotated[Path, Option(metavar="IN.npz", help="An array for each argument, by name.")],
    outputs: Annotated[Path, Option(metavar="OUT.npz", help="Where the results go, in order.")],
    function: Function = None,
    target: Target = "trn1",
    dims: Dims = None,
    types: Types = None,
    budget: Budget = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Optimize a program, then run its kernel on the simulator."""
    from tilewright.cli import commands

    job = commands.read_flags(file, function, target, dims or [], types or [], budget)
    commands.run(job, file, inputs, outputs, not no_cache, as_json)


app.command()(profile)


@app.command()
def serve(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs TILEWRIGHT_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[
        int | None,
        Option(metavar="N", min=0, max=1024, help="Searches at once.  [default: cores, at most 4]"),
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the HTTP API, with local worker processes."""
    from tilewright.cli import serving

    serving.serve(host, port, workers, as_json)


@app.command()
def targets(as_json: Json = False) -> None:
    """List the installed targets."""
    from tilewright.cli.summary import print_targets
    from tilewright.server.catalogue import catalogue

    if as_json:
        print(json.dumps(asdict(catalogue()), indent=2))
    else:
        print_targets(catalogue())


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
    if isinstance(error, MemoryError):
        return NEGATIVE_ANSWER, {"code": "out_of_memory", "detail": "the memory ran out"}
    traceback.print_exception(error)
    detail = f"this is a bug in Tilewright, not in your input: {type(error).__name__}: {error}"
    return BUG, {"code": "internal_error", "detail": detail}
