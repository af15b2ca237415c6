"""Printing text as text: nothing that a user wrote is read as markup or sent as a control code."""

from __future__ import annotations

import io
import re
import sys

from rich.console import Console
from rich.text import Text

WIDTH = 100


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")  # names need not fit the locale's encoding
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.width = min(made.width, WIDTH) if made.is_terminal else WIDTH
    return made


def plain(text: object, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text)), style)


def print_error(message: str) -> None:
    """Lines are left unwrapped, so that carets stay under what they point at."""
    first, newline, rest = message.partition("\n")
    text = Text.assemble(plain(first, "bold red"), newline, plain(rest))
    console(stderr=True).print(text, soft_wrap=True)


def print_warning(message: str) -> None:
    console(stderr=True).print(plain(f"warning: {message}", "yellow"), soft_wrap=True)


def print_page(url: str) -> None:
    """At once and on stderr, so that it can be opened while the work goes on, also with --json."""
    console(stderr=True).print(plain(f"on the service: {url}"), soft_wrap=True)
