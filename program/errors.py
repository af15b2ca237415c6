"""The one exception that bad input raises, with its place, cause and remedy."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Place:
    """A span of one line of a file. Lines and columns count from 1; 0 means unknown."""

    file: str
    line: int = 0
    column: int = 0
    width: int = 1
    text: str = ""

    def __str__(self) -> str:
        return ":".join([self.file, *(str(n) for n in (self.line, self.column) if n)])


class InputError(ValueError):
    """The user's input cannot be used. `code` is stable, for programs to act on."""

    def __init__(self, code: str, cause: str, remedy: str, place: Place | None = None) -> None:
        super().__init__(code, cause, remedy, place)
        self.code, self.cause, self.remedy, self.place = code, cause, remedy, place

    def at(self, place: Place) -> InputError:
        """The same error, located at `place` unless it already has a place."""
        return InputError(self.code, self.cause, self.remedy, self.place or place)

    def __str__(self) -> str:
        place = self.place
        lines = [f"{place}: {self.cause}" if place else self.cause]
        if place and place.text:
            lines.append(place.text)
            if place.column:
                lines.append(" " * (place.column - 1) + "^" * max(place.width, 1))
        return "\n".join([*lines, self.remedy])
