"""C identifiers for names that may be anything."""

from __future__ import annotations

import re
from collections.abc import Hashable

from tilewright.hardware.ir.kernel import Buffer

_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do
    double else enum extern false float for goto if inline int long nullptr register restrict
    return short signed sizeof static static_assert struct switch thread_local true typedef typeof
    typeof_unqual union unsigned void volatile while"""
# Without arguments and not in capitals. One that takes arguments leaves a variable alone.
_MACROS = """I complex errno i386 linux math_errhandling mips noreturn pixel powerpc sched_priority
    sparc stderr stdin stdout sun unix vector"""
_PARAMETERS = "marks own tensors threads turn workspace"
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS} {_PARAMETERS}".split())
_PLAIN = re.compile(r"(?!tw_|omp_)([a-z][a-z0-9_]*|[A-Z][a-z0-9]?)(?<!_t)")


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

    def __getitem__(self, key: str | Buffer) -> str:
        return self.give(key, key if isinstance(key, str) else key.name)

    def give(self, key: str | Buffer, wish: str) -> str:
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
