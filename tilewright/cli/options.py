"""The flags that several commands share, and reading their values."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_type_hints

from typer import Argument, Option

from tilewright.program.errors import InputError
from tilewright.synthesis.policy import Policy

File = Annotated[
    Path,
    Argument(metavar="FILE", help="NumPy (.py), a graph (.json), or a model (.onnx, .pt2, .mlir)."),
]
Function = Annotated[
    str | None, Option(metavar="NAME", help="The function to read, if the file has several.")
]
Target = Annotated[str, Option(metavar="NAME", help="An installed target, or a target file.")]
Dims = Annotated[
    list[str] | None,
    Option(
        "--dim",
        metavar="M=512",
        help="Override a size, or leave it to run time: M=1:4096. May be repeated.",
    ),
]
Types = Annotated[
    list[str] | None,
    Option("--input", metavar="x=bf16[8,4]", help="Give an argument's type. May be repeated."),
]
Grad = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Also give the gradient by this argument. May be repeated."),
]
Server = Annotated[
    str | None, Option(metavar="URL", help="Have this service do it; see TILEWRIGHT_TOKEN.")
]
NoCache = Annotated[
    bool, Option("--no-cache", help="Neither read nor write anything learned before.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON value to stdout, and nothing else.")]


Command = Callable[..., None]
_TYPES = get_type_hints(Policy)
_METAVARS = {"budget": "SECONDS", "workspace_limit": "BYTES", "threads": "COUNT"}


def with_policy(*left_out: str) -> Callable[[Command], Command]:
    """Gives a command a flag for each option of a policy, in place of its argument `policy`."""
    flags = [_flag(option) for option in fields(Policy) if option.name not in left_out]

    def decorated(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            options = {f.name: value for f in flags if (value := given.pop(f.name)) is not None}
            command(policy=Policy.of(options), **given)

        own = inspect.signature(command).parameters.values()
        parameters = [p for one in own for p in (flags if one.name == "policy" else [one])]
        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorated


def _flag(option: Field[Any]) -> inspect.Parameter:
    name, several = option.name, option.default == ()
    kind = list[str] | None if several else _TYPES[name]
    metavar = None if kind is bool else _METAVARS.get(name, "NAME")
    text = option.metadata["description"] + " May be repeated." * several
    flag = Option(f"--{name.replace('_', '-')}", metavar=metavar, help=text)
    default, keyword = None if several else option.default, inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=Annotated[kind, flag])


def read_sizes(words: Sequence[str] | None) -> dict[str, int | str]:
    return {name: _size(name, text) for name, text in _pairs("--dim", words, "M=512").items()}


def read_types(words: Sequence[str] | None) -> dict[str, str]:
    return _pairs("--input", words, '"x=bf16[512,2048]"')


def _pairs(flag: str, words: Sequence[str] | None, example: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for word in words or ():
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            remedy = f"Write it as in {flag} {example}."
            raise InputError("bad_argument", f"{flag} {word!r} is not NAME=VALUE", remedy)
        if found.setdefault(name, value) != value:
            raise InputError("bad_argument", f"{flag} gives {name} two values", "Give it one.")
    return found


def _size(name: str, text: str) -> int | str:
    try:
        return text if ":" in text else int(text)
    except ValueError:
        cause = f"--dim {name} cannot be {text[:100]!r}"
        raise InputError("bad_argument", cause, f"Give an integer, as in {name}=512.") from None
