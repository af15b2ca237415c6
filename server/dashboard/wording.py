"""Advice that was written for the command line, in the words of the form's fields."""

from __future__ import annotations

import re

from markupsafe import Markup, escape

_SIZES, _TYPES = "Sizes", "Argument types"
_FLAGS = re.compile(r"(?<=ive )`(--(?:dim|input) [^`]*)`")
_PAIR = re.compile(r"--(dim|input) '?(.*?)'?(?= --|$)")
_SOME_SIZE = "8"  # so that the advice can be pasted as it stands
_PHRASES = {
    "Choose one with `--function NAME`.": "Name one of them in Function.",
    "Leave `const` out.": "Empty the field Const arguments.",
    "Upload it with POST /v1/blobs.": "It is no longer stored. Choose the file again.",
    "Put that file beside the model, or upload it with the model.": (
        "Choose that file as the model's external data."
    ),
}


def for_the_form(remedy: str, cause: str = "") -> str:
    if name := re.search(r"`(\w+)`", cause):
        remedy = remedy.replace("`--dim NAME=", f"`--dim {name[1]}=")
    for phrase, ours in _PHRASES.items():
        remedy = remedy.replace(phrase, ours)
    return _FLAGS.sub(lambda flags: _in_fields(flags[1]), remedy)


def _in_fields(flags: str) -> str:
    entries: dict[str, list[str]] = {}
    for flag, pair in _PAIR.findall(flags):
        name, _, value = pair.rpartition("=")
        example = f"{name}={re.sub('SIZES?', _SOME_SIZE, value)}"
        entries.setdefault(_SIZES if flag == "dim" else _TYPES, []).append(example)
    parts = (f"{field} a value such as `{', '.join(some)}`" for field, some in entries.items())
    return " and ".join(parts)


def failure_text(detail: str) -> str:
    """A run's error, whose last line is its remedy."""
    cause, gap, remedy = detail.rpartition("\n")
    return cause + gap + for_the_form(remedy, cause)


def with_code(text: str) -> Markup:
    """What is between backticks is set as code, so that a copy of it has none."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
