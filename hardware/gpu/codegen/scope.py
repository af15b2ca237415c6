"""The lines and names of one Triton kernel while it is printed."""

from __future__ import annotations

import builtins
import itertools
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from keyword import iskeyword
from typing import TypeAlias

from tilewright.hardware.gpu.codegen.blocks import Value
from tilewright.hardware.gpu.codegen.functions import HELPERS
from tilewright.hardware.gpu.descriptors import Descriptor
from tilewright.hardware.gpu.launches import Launch
from tilewright.hardware.ir.kernel import Buffer
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Atom, Index, Least, Quotient
from tilewright.program.ir.sizes import Dim, Size, lowest, usual
from tilewright.program.ir.terms import Term

INDENT = "    "
GLOBALS = ("torch", "triton", "tl", "TensorDescriptor", *HELPERS)


class Names:
    """Gives each thing a name of its own, as like its wish as can be."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken, self._given = {*GLOBALS, *vars(builtins), *taken}, dict[Hashable, str]()

    def fresh(self, wish: str, numbered: bool = False) -> str:
        stem = wish if wish.isascii() and wish.isidentifier() and wish[0] != "_" else "x"
        wishes = (f"{stem}{n}" for n in itertools.count())
        options = wishes if numbered else itertools.chain([stem], wishes)
        name = next(name for name in options if name not in self._taken and not iskeyword(name))
        self._taken.add(name)
        return name

    def give(self, thing: Hashable, wish: str, numbered: bool = False) -> str:
        if thing not in self._given:
            self._given[thing] = self.fresh(wish, numbered)
        return self._given[thing]

    def __getitem__(self, thing: Hashable) -> str:
        return self._given[thing]


# What a kernel is given: a tensor, a descriptor, a run-time size, or the flag of a stray index.
Parameter: TypeAlias = Buffer | Descriptor | Dim | None


@dataclass
class Scope:
    """`stems` has what buffers in global memory are named after."""

    launch: Launch
    stems: Mapping[str, str]
    index_dtype: DType
    uses: Counter[Term]
    names: Names = field(default_factory=Names)
    parameters: dict[Parameter, str] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    depth: int = 1
    registers: dict[str, Value] = field(default_factory=dict)
    known: dict[tuple[Term, object, object], Value] = field(default_factory=dict)

    def add(self, line: str) -> None:
        self.lines.append(INDENT * self.depth + line)

    def named(self, stem: str, value: Value) -> Value:
        if value.text.isidentifier():
            return value
        name = self.names.fresh(f"{stem}_" if stem[-1].isdigit() else stem, numbered=True)
        self.add(f"{name} = {value.text}")
        return value._replace(text=name, infix=False)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(head)
        self.depth += 1
        before = {*self.known}
        yield
        self.depth -= 1
        self.known = {key: value for key, value in self.known.items() if key in before}

    def forget(self, tensors: Collection[str]) -> None:
        """What was computed from these, since they change."""
        self.known = {k: v for k, v in self.known.items() if k[0].tensors.isdisjoint(tensors)}

    def stem(self, tensor: str) -> str:
        return self.stems.get(tensor, "t")

    def _parameter(self, parameter: Parameter, wish: str) -> str:
        if parameter not in self.parameters:
            self.parameters[parameter] = self.names.fresh(wish)
        return self.parameters[parameter]

    def pointer(self, buffer: Buffer) -> str:
        return self._parameter(buffer, f"{self.stem(buffer.name)}_ptr")

    def descriptor(self, descriptor: Descriptor) -> str:
        return self._parameter(descriptor, f"{self.stem(descriptor.buffer.name)}_blocks")

    def stray(self) -> str:
        return self._parameter(None, "stray_ptr")

    def size(self, dim: Dim) -> str:
        return self._parameter(dim, f"{dim.name}_size")

    def index(self, index: Index, variables: Mapping[str, str] | None = None) -> str:
        """`variables` has the text of each that it uses."""

        def atom(part: Atom) -> str:
            if isinstance(part, Least):
                return reduce("tl.minimum({}, {})".format, map(self.index, part.options))
            if isinstance(part, Quotient):
                return self._quotient(part)
            if isinstance(part, Size):
                return f"({text})" if re.search("[-+]", text := part.spelt(self.size)) else text
            return (variables or {}).get(part) or self.names[part]

        def term(part: Atom, factor: int) -> str:
            if isinstance(factor, Size):
                return f"+ {atom(factor)} * {atom(part)}"
            scale = f"{abs(factor)} * " * (abs(factor) != 1)
            return f"{'-' if factor < 0 else '+'} {scale}{atom(part)}"

        words = [term(*part) for part in sorted(index.parts, key=lambda p: -abs(usual(p[1])))]
        if index.constant or not words:
            words.append(f"{'-' if index.constant < 0 else '+'} {abs(index.constant)}")
        text = " ".join(sorted(words, key=lambda word: word[0] == "-"))
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def _quotient(self, quotient: Quotient) -> str:
        """Triton's rounds towards 0, so the dividend is first made positive."""
        dividend, divisor = quotient.dividend, quotient.divisor
        lift = max(-(dividend.bounds(self.launch.trips)[0] // lowest(divisor)), 0)
        text = f"({self.index(dividend + divisor * lift)}) // ({self.index(Index.of(divisor))})"
        return f"({text} - {lift})" if lift else f"({text})"
