"""The nested blocks of a C function, and the identifiers that they declare."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.hardware.ir.kernel import Buffer
from tilewright.program.ir.index import Atom, Index, Quotient
from tilewright.program.ir.sizes import Dim, Size, usual

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do
    double else enum extern false float for goto if inline int long nullptr register restrict
    return short signed sizeof static static_assert struct switch thread_local true typedef typeof
    typeof_unqual union unsigned void volatile while"""
# Without arguments and not in capitals. One that takes arguments leaves a variable alone.
_MACROS = """I complex errno i386 linux math_errhandling mips noreturn pixel powerpc sched_priority
    sparc stderr stdin stdout sun unix vector"""
_PARAMETERS = "marks own stray tensors threads turn workspace"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS} {_PARAMETERS}".split())
_PLAIN = re.compile(r"(?!tw_|omp_)([a-z][a-z0-9_]*|[A-Z][a-z0-9]?)(?<!_t)")
INDENT = "  "


def letters(name: str) -> str:
    """What C can spell of a name, beginning with a letter that is not one of our prefixes."""
    spelt = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:48]
    return spelt if re.match(r"(?i)(?!tw(_|$)|omp(_|$))[a-z]", spelt) else f"n{spelt}"


class Names:
    """The identifiers of one C function: a different one for each key."""

    def __init__(self) -> None:
        self._given: dict[Hashable, str] = {}
        self._taken = set(_RESERVED)
        self._counts: dict[str, int] = {}

    def __getitem__(self, key: str | Buffer | Dim) -> str:
        return self.give(key, key if isinstance(key, str) else key.name)

    def give(self, key: str | Buffer | Dim, wish: str) -> str:
        if key not in self._given:
            name = letters(wish)
            if not _PLAIN.fullmatch(name):
                name = name.lower() + "_" * name.lower().endswith("_t")
            while name in self._taken:
                name += "_"
            self._taken.add(name)
            self._given[key] = name
        return self._given[key]

    def anonymous(self, code: str) -> str:
        """The code with a number in the place of each name that was given."""
        numbers = {name: f"#{number}" for number, name in enumerate(self._given.values())}
        return re.sub(r"\w+", lambda word: numbers.get(word[0], word[0]), code)

    def fresh(self, stem: str) -> str:
        while (name := f"{stem}{self._counts.setdefault(stem, 0)}") in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name


@dataclass
class Scope:
    """A line can be added to it while the blocks inside it are still open."""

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
            for atom, factor in sorted(index.parts, key=lambda part: -abs(usual(part[1])))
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

    def size(self, size: int) -> str:
        """In brackets if it has several parts."""
        if not isinstance(size, Size):
            return str(size)
        text = size.spelt(self.names.__getitem__, "tw_quotient({}, {})")
        return text if text.isidentifier() else f"({text})"

    def _atom(self, atom: Atom, times: int) -> str:
        if isinstance(atom, str):
            text = self.names[atom]
        elif isinstance(atom, Quotient):
            text = f"tw_quotient({self.index(atom.dividend)}, {self.size(atom.divisor)})"
        elif isinstance(atom, Size):
            text = self.size(atom)
        else:
            text, *others = map(self.index, atom.options)
            for other in others:
                text = f"tw_least({text}, {other})"
        return text if times == 1 else f"{self.size(times)} * {text}"
