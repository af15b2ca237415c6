"""A stage is one loop nest: it reads tensors from main memory and writes others back, and all the
operators between are one term over its axes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from tilewright.hardware.ir.kernel import Buffer
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import At, TensorType
from tilewright.program.ir.sizes import highest, usual
from tilewright.program.ir.terms import Apply, Reduction, Term, subterms
from tilewright.synthesis.fusion.axes import Store, flat_address
from tilewright.synthesis.fusion.halos import Halo, HaloAxis
from tilewright.synthesis.fusion.masks import supports
from tilewright.synthesis.fusion.spans import Span

_EXTREMES = "maximum", "minimum"


def _is_extreme(term: Term) -> bool:
    return isinstance(term, Reduction) and term.function in _EXTREMES


@dataclass(frozen=True)
class Stage:
    """Names are the stage's own, so equal stages are tuned once wherever they occur."""

    loops: tuple[str, ...]  # the axes of its results
    stores: tuple[Store, ...]
    axes: tuple[tuple[str, int], ...]
    tensors: tuple[tuple[str, TensorType], ...]
    storage: DType
    windows: tuple[tuple[Term, Halo], ...]
    halo_axes: tuple[tuple[str, HaloAxis], ...]  # their blocks follow from those of the others
    extremes: frozenset[str] = frozenset()  # the tensors that hold an earlier stage's

    @cached_property
    def extents(self) -> dict[str, int]:
        """At the usual run-time sizes, for which schedules are chosen."""
        return {axis: usual(length) for axis, length in self.lengths.items()}

    @cached_property
    def longest(self) -> dict[str, int]:
        """A block of this size is the whole axis, whatever the run-time sizes."""
        return {axis: highest(length) for axis, length in self.lengths.items()}

    @cached_property
    def lengths(self) -> dict[str, int]:
        whole = {axis: Span.whole(extent) for axis, extent in self.axes}
        return dict(self.axes) | {axis: halo.span(whole).most for axis, halo in self.halo_axes}

    def own_axes(self, axes: frozenset[str]) -> frozenset[str]:
        """These axes, and those of which any halo axis among them is a sum."""
        return axes.union(*(halo.base.free for axis, halo in self.halo_axes if axis in axes))

    @cached_property
    def halos(self) -> dict[Term, Halo]:
        return dict(self.windows)

    @cached_property
    def types(self) -> dict[str, TensorType]:
        return dict(self.tensors)

    @cached_property
    def terms(self) -> list[Term]:
        return list(subterms(*(store.term for store in self.stores)))

    @cached_property
    def bytes(self) -> int:
        """Of all its tensors."""
        return sum(usual(tensor.bytes) for tensor in self.types.values())

    @cached_property
    def supports(self) -> dict[str, list[Index]]:
        return supports(self.terms, self.loops)

    @cached_property
    def bit_exact(self) -> frozenset[Term]:
        """What an exponent and the extreme that it subtracts are computed from. Unless both get the
        very same bits, their difference may overflow `exp`."""
        applied = (term for term in self.terms if isinstance(term, Apply))
        exponents = (term.arguments[0] for term in applied if term.function == "exp")
        return frozenset(
            part
            for exponent in exponents
            if exponent.tensors & self.extremes or any(map(_is_extreme, subterms(exponent)))
            for part in subterms(exponent)
            if part.children and part.free == exponent.free
        )

    @cached_property
    def interleaved(self) -> list[tuple[Store, ...]]:
        """The stores, grouped where they interleave along the last axis of one tensor."""
        groups: list[tuple[Store, ...]] = []
        for store in self.stores:
            last = groups[-1][-1] if groups else None
            if last and last.at and store[:2] == (last.tensor, (*last.at[:-1], last.at[-1] + 1)):
                groups[-1] += (store,)
            else:
                groups.append((store,))
        return groups

    def buffers(self, target: Target) -> dict[str, Buffer]:
        """For lowering it alone."""
        return {name: Buffer(name, target.main_memory.name, *t) for name, t in self.tensors}

    def address(self, tensor: str, at: At) -> Index:
        return flat_address(self.types[tensor], at)
