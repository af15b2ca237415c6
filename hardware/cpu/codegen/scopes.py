"""Nested blocks of C. A line can be added to a block while those inside it are still open."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.hardware.cpu.codegen.names import Names
from tilewright.program.ir.index import Atom, Index, Quotient

INDENT = "  "


@dataclass
class Scope:
    names: Names
    parent: Scope | None = None
    binds: Collection[str] = ()
    guarded: bool = False  # a branch of a `Case`, whose reads must stay inside
    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, str] = field(default_factory=dict)

    def add(self, *lines: str) -> None:
        self.lines += lines

    @contextmanager
    def block(self, head: str, *binds: str, guarded: bool = False) -> Iterator[Scope]:
        """Its lines come after all that are added to this scope in the meantime."""
        inner = Scope(self.names, self, binds, guarded)
        yield inner
        self.add(f"{head} {{".lstrip(), *(INDENT + line for line in inner.lines), "}")

    def home(self, variables: Collection[str]) -> Scope:
        """The outermost scope that may compute a value of these variables."""
        scope = self
        while scope.parent and not scope.guarded and not any(v in variables for v in scope.binds):
            scope = scope.parent
        return scope

    def find(self, key: Hashable) -> str | None:
        return self.known.get(key) or (self.parent.find(key) if self.parent else None)

    def define(self, declaration: str, stem: str, expression: str) -> str:
        name = self.names.fresh(stem)
        self.add(f"{declaration}{name} = {expression};")
        return name

    def index(self, index: Index) -> str:
        """An expression of type ptrdiff_t, or a literal."""
        signed = [
            (factor, self._atom(atom, abs(factor)))
            for atom, factor in sorted(index.parts, key=lambda part: -abs(part[1]))
        ]
        if index.constant or not signed:
            signed.append((index.constant, str(abs(index.constant))))
        signed.sort(key=lambda part: part[0] < 0)
        text = " ".join(f"{'-' if sign < 0 else '+'} {word}" for sign, word in signed)
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def factor(self, index: Index) -> str:
        """The index, in brackets if it has several parts."""
        text = self.index(index)
        return f"({text})" if len(index.parts) + bool(index.constant) > 1 else text

    def _atom(self, atom: Atom, times: int) -> str:
        if isinstance(atom, str):
            text = self.names[atom]
        elif isinstance(atom, Quotient):
            text = f"tw_quotient({self.index(atom.dividend)}, {atom.divisor})"
        else:
            text, *others = map(self.index, atom.options)
            for other in others:
                text = f"tw_least({text}, {other})"
        return text if times == 1 else f"{times} * {text}"
