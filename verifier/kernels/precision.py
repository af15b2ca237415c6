"""Where the reals and the machine part: which stores count as rounding in a proof."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.functions import FUNCTIONS, MARKED_AS, ROUNDED_TO, ROUNDINGS
from tilewright.program.ir.terms import NOUGHT, ONE, Apply, Case, Read, Reduction, Term
from tilewright.verifier.kernels.counts import Counts
from tilewright.verifier.kernels.lookups import table_of


@dataclass
class Precision:
    """A value may be kept in the program's own `storage` dtype, or in any that holds it exactly.
    Anything narrower is a rounding, which only the same rounding in the program can match."""

    storage: DType
    dtypes: Mapping[str, DType]  # of the tensors
    integers: bool = False  # whether integers are computed in; `integers.py` then answers for them
    marks_are_stores: bool = False  # as on a chip, which rounds only by writing to a tile
    _exact: dict[Term, DType | None] = field(default_factory=dict)
    _essential: dict[Term, Term] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._counts = Counts(self.dtypes)

    def keeps(self, term: Term, dtype: DType) -> bool:
        if self.integers and dtype in (DType.I32, DType.I64):
            return True
        if (exact := self.exact(term)) and dtype.holds(exact):
            return True
        counts = bool(term.free) and not term.tensors  # positions outgrow a 16-bit float
        return dtype.holds(DType.F32 if counts or term in self._counts else self.storage)

    def stored(self, term: Term, dtype: DType) -> Term:
        return term if self.keeps(term, dtype) else ROUNDINGS[dtype](term)

    def essential(self, term: Term) -> Term:
        """The term without those of its roundings that are none by this rule."""
        if term not in self._essential:
            children = tuple(map(self.essential, term.children))
            self._essential[term] = self._rebuilt(term, children)
        return self._essential[term]

    def _rebuilt(self, term: Term, children: tuple[Term, ...]) -> Term:
        function = term.function if isinstance(term, Apply) else ""
        dtype, explicit = ROUNDED_TO.get(function), function in MARKED_AS
        if dtype and dtype.is_float and (self.marks_are_stores or not explicit):
            return self.stored(children[0], dtype)
        if dtype is DType.I32 and not self.integers:
            return self.stored(children[0], dtype)
        return term.rebuilt(children, term.indices)

    def exact(self, term: Term) -> DType | None:
        """A dtype that holds every value of the term, if one is known."""
        if term not in self._exact:
            self._exact[term] = self._derive(term)
        return self._exact[term]

    def _derive(self, term: Term) -> DType | None:
        match term:
            case _ if table := table_of(term):
                return self.dtypes.get(table)
            case Read(tensor):
                return self.dtypes.get(tensor)
            case Apply(function) if function in ROUNDED_TO:
                return ROUNDED_TO[function]
            case Apply(function) if FUNCTIONS[function].result == "bool":
                return DType.BOOL
            case Apply("multiply", factors):
                return DType.BOOL if self._one_of(factors) is DType.BOOL else None
            case Apply("where", (_, *options)):
                return self._one_of(tuple(options))
            case Apply("maximum" | "minimum") | Reduction("maximum" | "minimum") | Case():
                return self._one_of(term.children)
        return DType.BOOL if term in (NOUGHT, ONE) else None

    def _one_of(self, terms: tuple[Term, ...]) -> DType | None:
        dtypes = [dtype for term in terms if (dtype := self.exact(term))]
        if len(dtypes) < len(terms):
            return None
        widest = promote(*dtypes)
        return widest if all(widest.holds(dtype) for dtype in dtypes) else None
