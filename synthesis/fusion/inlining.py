"""Writes the operators between two cuts as terms over one set of axes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from tilewright.hardware.ir.kernel import Buffer
from tilewright.program.analysis.dimensions import Dimensions
from tilewright.program.analysis.jumps import moves_values
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import HELD, MARKS
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.index import ZERO, Index, flatten
from tilewright.program.ir.operators import (
    REDUCTIONS,
    At,
    Cast,
    Concatenate,
    Map,
    Pad,
    Reduce,
    Reshape,
    Scan,
    TensorType,
)
from tilewright.program.ir.sizes import Size
from tilewright.program.ir.terms import Case, Lookup, Read, Reduction, Term, subterms
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.halos import HaloAxis, halos_of, padded_halo
from tilewright.synthesis.fusion.index_splitting import Piece, Splitter
from tilewright.synthesis.fusion.masks import with_plain_masks
from tilewright.synthesis.fusion.stage import Stage
from tilewright.verifier.kernels.lookups import KernelElements, NoTable
from tilewright.verifier.kernels.precision import Precision

_MOST_TERMS = 600
_MOST_PIECES = 32


class Obstacle(Exception):
    """These nodes must be in main memory before a stage can be built."""

    def __init__(self, nodes: Collection[Node]) -> None:
        self.nodes = nodes


def _scans(terms: list[Term]) -> bool:
    return any(isinstance(term, Reduction) and term.stop.free for term in terms)


def _quotients(at: At) -> set[object]:
    return {atom for digit in at for atom, _ in digit.parts if not isinstance(atom, str | Size)}


def _frame(node: Node, held: Collection[Node]) -> Node:
    """The node whose axes the loops take: a result that is reshaped last is only stored flat."""
    inner = node
    while isinstance(inner.operator, Cast | Reshape) and inner.operands[0] not in held:
        inner = inner.operands[0]
    return inner if inner.shape and node.shape and inner.shape != node.shape else node


def _uncast(node: Node) -> Node:
    while isinstance(node.operator, Cast) and node.dtype.holds(node.operands[0].dtype):
        node = node.operands[0]
    return node


def _without_reshapes(node: Node, frame: Node) -> Node:
    if node is frame:
        return node
    inner = _without_reshapes(node.operands[0], frame)
    return inner if isinstance(node.operator, Reshape) else Node(node.operator, (inner,))


def _letters(alphabet: str) -> Iterator[str]:
    for length in itertools.count(1):
        names = map("".join, itertools.product(alphabet, repeat=length))
        yield from (name for name in names if name != "in")  # as the kernel's arguments are called


class _TileElements(KernelElements):
    """On a chip, a value that is held in float32 is written to such a tile."""

    def opened(self, node: Node, index: At) -> Term:
        term = super().opened(node, index)
        return MARKS[DType.F32](term) if node.operator == Map(HELD) else term


class Inliner:
    """Names the axes and tensors of a group of results that have one shape. A reduction runs along
    an axis of the same dimension where it can, so that one tile of a tensor serves all its uses."""

    def __init__(
        self,
        held: Mapping[Node, Buffer],
        dimensions: Dimensions,
        storage: DType,
        group: list[Node],
        integers: bool,
    ) -> None:
        self.held, self.dimensions = held, dimensions
        self.extents: dict[str, int] = {}
        self.names: dict[Buffer, str] = {}
        self.extremes: set[str] = set()
        self.dtypes: dict[str, DType] = {}
        self.precision = Precision(storage, self.dtypes, integers)
        self._result_letters, self._reduced_letters = _letters("ijmnpqrs"), _letters("kcdefgh")
        self._parts: dict[tuple[str, str, int], str] = {}
        self._halo_axes: dict[HaloAxis, str] = {}
        self._along: dict[int, list[str]] = {}
        self.frame = _frame(group[0], held) if len(group) == 1 else group[0]
        self.loops = {
            axis: self.part("", str(axis), n) for axis, n in enumerate(self.frame.shape) if n != 1
        }
        for node, (axis, name) in itertools.product([self.frame, *group[1:]], self.loops.items()):
            self._along.setdefault(dimensions.of(node, axis), []).append(name)
        inside = walk([operand for node in group for operand in node.operands], stop=held)
        leaves = {node: "" for node in (*inside, *group) if node in held}
        elements = KernelElements if integers else _TileElements
        self.elements = elements(leaves, binder=self._binder, read=self._read)
        self.inlined = [node for node in inside if node not in held]

    def name(self, buffer: Buffer) -> str:
        name = self.names.setdefault(buffer, f"t{len(self.names)}")
        self.dtypes[name] = buffer.dtype
        return name

    def part(self, axis: str, role: str, extent: int) -> str:
        if (axis, role, extent) not in self._parts:
            name = self._parts[axis, role, extent] = next(self._result_letters)
            self.extents[name] = extent
        return self._parts[axis, role, extent]

    def _halo_axis(self, halo: HaloAxis) -> str:
        if halo not in self._halo_axes:
            self._halo_axes[halo] = next(self._result_letters)
        return self._halo_axes[halo]

    def _binder(self, node: Node, axis: int, taken: frozenset[str]) -> str:
        known = self._along.setdefault(self.dimensions.of(node, axis), [])
        if not (usable := [name for name in known if name not in taken]):
            known.append(name := next(self._reduced_letters))
            self.extents[name] = node.shape[axis]
        return (usable or known[-1:])[0]

    def _read(self, _: str, node: Node, at: At) -> Term:
        if len(self.elements.known) > _MOST_TERMS:
            raise Infeasible("the stage is too large")
        if isinstance(node.operator, Reduce) and moves_values(node):
            self.extremes.add(self.name(self.held[node]))
        flat = (flatten(at, node.shape),)
        slides = any(digit.is_affine and len(digit.free) > 1 for digit in at)
        # A flat address may lose quotients, but has no windows.
        ranked = not _quotients(at) or (slides and _quotients(at) == _quotients(flat))
        return Read(self.name(self.held[node]), at if ranked else flat)

    def pieces(self, node: Node, eager: bool) -> list[Piece]:
        shape = self.frame.shape
        at = tuple(Index.of(self.loops.get(axis, ZERO)) for axis in range(len(shape)))
        unshaped = node if shape == node.shape else _without_reshapes(node, self.frame)
        try:
            element = self.precision.essential(self.elements.of(unshaped, at))
        except NoTable as missing:
            raise Obstacle([missing.node]) from None
        index = at if shape == node.shape else (flatten(at, shape),)
        whole = Piece(tuple(self.loops.values()), index, element)
        narrow = frozenset(name for name, dtype in self.dtypes.items() if dtype.bits < 32)
        found = Splitter(self.extents, self.part, eager, narrow).pieces(whole)
        seams = [inner for inner in self.inlined if isinstance(inner.operator, Pad | Concatenate)]
        pieces = list(itertools.islice(found, _MOST_PIECES + 1 if seams else None))
        if seams and len(pieces) > _MOST_PIECES:
            raise Obstacle(seams)
        terms = list(subterms(*(piece.term for piece in pieces)))
        try:
            for term in terms:
                self._require_plain(term, node, seams, _scans(terms))
        except Obstacle as obstacle:
            if obstacle.nodes or not eager:
                raise
            return self.pieces(node, eager=False)  # constants between its parts are no padding
        plain = (self.precision.essential(with_plain_masks(piece.term)) for piece in pieces)
        return [replace(piece, term=term) for piece, term in zip(pieces, plain, strict=True)]

    def _require_plain(self, term: Term, root: Node, seams: list[Node], scanned: bool) -> None:
        naming = self._halo_axis
        if isinstance(term, Case) and (scanned or not padded_halo(term, self.extents, naming)):
            # The root's own padding is left over if a run-time size may make a margin empty.
            padded = (s.operands[0] for s in seams or [root] if isinstance(s.operator, Pad))
            computed = [node for node in map(_uncast, padded) if node not in self.held]
            raise Obstacle(computed if computed and not scanned else seams)
        if not all(index.is_affine for index in term.indices):
            reshapes = (n for n in (*self.inlined, root) if isinstance(n.operator, Reshape))
            raise Obstacle([node.operands[0] for node in reshapes])
        if isinstance(term, Reduction) and not self._is_whole(term):
            scans = [n for n in (*self.inlined, root) if isinstance(n.operator, Scan)]
            raise Obstacle([n for n in scans if n is not root] or [root.operands[0]])

    def _is_whole(self, term: Reduction) -> bool:
        """Whether it reduces a whole axis, or scans one that nothing inside it uses otherwise."""
        extent, along = self.extents[term.variable], (term.stop - 1).variable
        if along is None:
            return term.stop == Index.of(extent) and term.function in REDUCTIONS
        inside = {inner.variable for inner in subterms(term.body) if isinstance(inner, Reduction)}
        return self.extents[along] == extent and along not in term.body.free | inside

    def stage(
        self, loops: tuple[str, ...], stores: tuple[Store, ...], windows: bool = True
    ) -> tuple[Stage, dict[str, Buffer]]:
        terms = list(subterms(*(store.term for store in stores)))
        reduced = [t.variable for t in terms if isinstance(t, Reduction) and not t.stop.free]
        used = {store.tensor for store in stores}.union(*(store.term.tensors for store in stores))
        buffers = {name: buffer for buffer, name in self.names.items() if name in used}
        axes = tuple((name, self.extents[name]) for name in dict.fromkeys([*loops, *reduced]))
        tensors = tuple((name, TensorType(b.dtype, b.shape)) for name, b in buffers.items())
        ranks = {name: len(tensor.shape) for name, tensor in tensors}
        viewed = [t for t in terms if not isinstance(t, Read) or len(t.index) == ranks[t.tensor]]
        starts = {term.start for term in terms if isinstance(term, Lookup)}
        viewed = [term for term in viewed if term not in starts]
        plain = _scans(terms) or not windows
        halos = {} if plain else halos_of(viewed, self.extents, self._halo_axis)
        named = {axis for halo in halos.values() for axis, _ in halo.at}
        own = tuple((axis, halo) for halo, axis in self._halo_axes.items() if axis in named)
        storage = self.precision.storage
        extremes = frozenset(self.extremes & used)
        return Stage(
            loops, stores, axes, tensors, storage, (*halos.items(),), own, extremes
        ), buffers
