"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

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
Grad = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Also give the gradient by this argument. May be repeated."),
]
Strategy = Annotated[
    Literal["profile", "heuristic", "cached"],
    Option(
        metavar="NAME",
        help="profile searches; heuristic takes the estimate's first choice; cached takes the "
        "cached winner, or else the heuristic's, and writes nothing.",
    ),
]
Budget = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help="Return the best kernel found in this time.  [default: 60; 600 for a model]",
    ),
]
Reproducible = Annotated[
    bool, Option("--reproducible", help="Give the same kernel each time: no clock decides.")
]
WorkspaceLimit = Annotated[
    int | None, Option(metavar="BYTES", help="The most scratch memory outside the chip.")
]
Const = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="This input is a weight, to be prepared once. May be repeated."),
]
ReuseShapes = Annotated[
    bool, Option("--reuse-shapes", help="Adapt the winner of the nearest cached shape.")
]
Threads = Annotated[
    int | None, Option(metavar="COUNT", help="For the cpu target.  [default: one for each core]")
]
Server = Annotated[
    str | None, Option(metavar="URL", help="Have this service do it; see TILEWRIGHT_TOKEN.")
]
NoCache = Annotated[
    bool, Option("--no-cache", help="Neither read nor write anything learned before.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value to stdout, and nothing else.")]
