"""Tells which terms are integers that a 16-bit float may be too short for."""

from __future__ import annotations

from collections.abc import Mapping
from enum import IntEnum
from functools import cache

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.terms import Apply, Case, Number, Position, Read, Reduction, Term
from tilewright.verifier.kernels.lookups import table_of


class _Size(IntEnum):
    SMALL = 0  # truths, bytes and constants, which a program may well have cast to such a float
    LARGE = 1
    FRACTIONAL = 2


class Counts:
    """Positions, `i32` values and integer sums, and what is added up or chosen from them."""

    def __init__(self, dtypes: Mapping[str, DType]) -> None:
        self._dtypes, self._size = dtypes, cache(self._derive)

    def __contains__(self, term: Term) -> bool:
        return self._size(term) is _Size.LARGE

    def _derive(self, term: Term) -> _Size:
        match term:
            case _ if table := table_of(term):
                return self._size(Read(table, ()))
            case Read(tensor) if (dtype := self._dtypes.get(tensor)) and not dtype.is_float:
                return _Size.SMALL if dtype.bits <= 8 else _Size.LARGE
            case Position():
                return _Size.LARGE
            case Number(value) if value.denominator == 1:
                return _Size.SMALL
            case Apply(function) if FUNCTIONS[function].result == "bool":
                return _Size.SMALL
            case Apply("where", (_, *options)):
                return max(map(self._size, options))
            case Reduction("add", body=body):
                return max(self._size(body), _Size.LARGE)
            case Apply("add" | "multiply" | "maximum" | "minimum") | Reduction() | Case():
                return max(map(self._size, term.children))
        return _Size.FRACTIONAL
