"""The `profile` command. Like the others, it imports its work when it runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def profile(
    kernel: Annotated[Path, Argument(metavar="KERNEL.py", help="NKI source. It is executed.")],
    function: Annotated[
        str | None, Option(metavar="NAME", help="The kernel to run, if the file has several.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="x=bf16[8,4]",
            help="Give an argument's type, or its value as in n=4. May be repeated.",
        ),
    ] = None,
    target: Annotated[
        str, Option(metavar="NAME", help="An installed target, or a target file.")
    ] = "trn1",
    against: Annotated[
        str | None,
        Option(
            metavar="PROGRAM.py[:F]",
            help="Compare values with this NumPy program, and time with its optimized kernel.",
        ),
    ] = None,
    dims: Annotated[
        list[str] | None,
        Option("--dim", metavar="M=512", help="Override a size of the program. May be repeated."),
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="For optimizing the program.  [default: 60]")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Where the files go.  [default: out/FUNCTION.profile; none with --json]",
        ),
    ] = None,
    no_cache: Annotated[
        bool, Option("--no-cache", help="Neither read nor write anything learned before.")
    ] = False,
    as_json: Annotated[
        bool, Option("--json", help="Print one JSON value to stdout, and nothing else.")
    ] = False,
) -> None:
    """Simulate a hand-written NKI kernel, and show where its time goes."""
    from tilewright.cli.commands import profile as command

    rival = command.Rival(against, dims or [], budget, not no_cache)
    if not command.profile(kernel, function, inputs or [], target, rival, out, as_json):
        raise typer.Exit(1)
