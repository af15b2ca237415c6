"""Tables of the functions and constants that programs can import, by their dotted names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

from tilewright.program.frontends.numpy.budget import Budget
from tilewright.program.frontends.numpy.values import Builtin, Value
from tilewright.program.ir.graph import Node

F = TypeVar("F", bound=Callable[..., Value])


class Reading(Protocol):
    """What a library function gets if its first parameter is called `reading`."""

    budget: Budget
    asked_casts: set[Node]

    def call(
        self, function: Value, arguments: list[Value], keywords: dict[str, Value]
    ) -> Value: ...

    def iterate(self, value: Value) -> Iterator[Value]: ...


class Table(dict[str, Value]):
    """Names without a dot get the table's prefix."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def define(self, names: str, views: bool = False) -> Callable[[F], F]:
        """Enter a function under each of these space-separated names."""

        def enter(function: F) -> F:
            for name in names.split():
                full = name if "." in name else self.prefix + name
                self[full] = Builtin(full, function, views)
            return function

        return enter
