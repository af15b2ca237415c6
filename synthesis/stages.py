"""Cuts a graph into stages. A stage is one loop nest: it reads tensors from main memory and
writes others back, and all the operators between are one term over its axes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware.kernel import Buffer
from tilewright.hardware.target import Target
from tilewright.program.dimensions import Dimensions
from tilewright.program.dtypes import DType
from tilewright.program.elements import Elements
from tilewright.program.graph import Graph, Node, walk
from tilewright.program.index import ZERO, Index, flatten
from tilewright.program.operators import At, Concatenate, Pad, Reshape, Scan, TensorType
from tilewright.program.terms import Case, Fold, Read, Term, subterms
from tilewright.synthesis.halos import Halo, halo_of
from tilewright.synthesis.pieces import Piece, Splitter
from tilewright.verifier.precision import Precision

_MOST_TERMS = 600
_MOST_PIECES = 32


class Infeasible(Exception):
    """A candidate cannot be built. The search goes on with others."""


class Store(NamedTuple):
    tensor: str
    at: At
    term: Term


@dataclass(frozen=True)
class Stage:
    """Names are the stage's own, so equal stages are tuned once wherever they occur."""

    loops: tuple[str, ...]  # the axes of its results
    stores: tuple[Store, ...]
    axes: tuple[tuple[str, int], ...]
    tensors: tuple[tuple[str, TensorType], ...]
    storage: DType
    windows: tuple[tuple[Term, Halo], ...]
    halo_axes: tuple[tuple[str, int], ...]  # these are never cut into blocks

    @cached_property
    def extents(self) -> dict[str, int]:
        return dict(self.axes + self.halo_axes)

    @cached_property
    def halos(self) -> dict[Term, Halo]:
        return dict(self.windows)

    @cached_property
    def types(self) -> dict[str, TensorType]:
        return dict(self.tensors)

    def address(self, tensor: str, at: At) -> Index:
        shape = self.types[tensor].shape
        return flatten(at, shape) if len(at) == len(shape) else at[0]


@dataclass
class Staging:
    """A graph's stages in order, each with the buffers that its tensors are."""

    graph: Graph
    cuts: frozenset[Node]
    arguments: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    scratch: dict[Buffer, Node] = field(default_factory=dict)
    stages: list[tuple[Stage, dict[str, Buffer]]] = field(default_factory=list)


class _Obstacle(Exception):
    """These nodes must be in main memory before a stage can be built."""

    def __init__(self, nodes: Collection[Node]) -> None:
        self.nodes = nodes


def staged(graph: Graph, cuts: Collection[Node], target: Target, merge: bool = True) -> Staging:
    """Keep these nodes in main memory, and any more that views force there. With `merge`,
    independent results of one shape share a stage."""
    dimensions, kept = Dimensions(graph.nodes), frozenset(cuts) - set(graph.inputs)
    while True:
        builder = _Builder(graph, kept, dimensions, target.main_memory.name)
        if not (more := builder.build(merge)):
            return builder.staging
        if more <= kept | set(graph.inputs):
            raise Infeasible("a view cannot be lowered")
        kept |= more - set(graph.inputs)


class _Builder:
    def __init__(
        self, graph: Graph, cuts: frozenset[Node], dimensions: Dimensions, memory: str
    ) -> None:
        self.graph, self.dimensions, self.memory = graph, dimensions, memory
        arguments = tuple(Buffer(f"in{n}", memory, *x.type) for n, x in enumerate(graph.inputs))
        results = tuple(Buffer(f"out{n}", memory, *x.type) for n, x in enumerate(graph.outputs))
        self.staging = Staging(graph, cuts, arguments, results)
        self.held = dict(zip(graph.inputs, arguments, strict=True))
        self.results: dict[Node, list[Buffer]] = {}
        for node, buffer in zip(graph.outputs, results, strict=True):
            self.results.setdefault(node, []).append(buffer)

    def build(self, merge: bool) -> set[Node]:
        """Fill in the staging, or return more nodes to cut at."""
        more: set[Node] = set()
        for group in self._groups(merge):
            try:
                self._add(group)
            except _Obstacle as obstacle:
                more.update(obstacle.nodes)
                self.held |= {n: self._scratch(n, n.dtype) for n in group if n in self.staging.cuts}
        return more

    def _groups(self, merge: bool) -> list[list[Node]]:
        cuts, depth = self.staging.cuts, dict[Node, int]()
        groups: dict[tuple[int, object], list[Node]] = {}
        for node in self.graph.nodes:
            depth[node] = max((depth[o] + (o in cuts) for o in node.operands), default=0)
            if node in cuts or node in self.results:
                groups.setdefault((depth[node], node.shape if merge else node), []).append(node)
        return [groups[key] for key in sorted(groups, key=lambda key: key[0])]

    def _scratch(self, node: Node, dtype: DType) -> Buffer:
        buffer = Buffer(f"scratch{len(self.staging.scratch)}", self.memory, dtype, node.shape)
        self.staging.scratch[buffer] = node
        return buffer

    def _add(self, group: list[Node]) -> None:
        nest = _Nest(self.held, self.dimensions, self.graph.storage, group)
        pieces = {node: nest.pieces(node) for node in group}
        stores: dict[tuple[str, ...], list[Store]] = {}
        for node in group:
            for buffer in self._destinations(node, [piece.term for piece in pieces[node]], nest):
                for piece in pieces[node]:
                    term = nest.precision.stored(piece.term, buffer.dtype)
                    stores.setdefault(piece.axes, []).append(
                        Store(nest.name(buffer), piece.index, term)
                    )
        self.staging.stages += [nest.stage(loops, tuple(some)) for loops, some in stores.items()]

    def _destinations(self, node: Node, terms: list[Term], nest: _Nest) -> list[Buffer]:
        """Its results, and a scratch buffer if later stages need it and no result will do."""

        def keeps(dtype: DType) -> bool:
            return all(nest.precision.keeps(term, dtype) for term in terms)

        buffers = list(self.results.get(node, []))
        if node in self.staging.cuts:
            if not (buffers and keeps(node.dtype)):
                own = [node.dtype] if node.dtype.is_stored and node.dtype is not DType.I64 else []
                dtype = next(filter(keeps, [*own, self.graph.storage, DType.F32]))
                buffers.append(self._scratch(node, dtype))
            self.held[node] = buffers[-1]
        return buffers


def _scans(terms: list[Term]) -> bool:
    return any(isinstance(term, Fold) and term.stop.parts for term in terms)


def _letters(alphabet: str) -> Iterator[str]:
    for length in itertools.count(1):
        yield from map("".join, itertools.product(alphabet, repeat=length))


class _Nest:
    """Names the axes and tensors of a group of results that have one shape. A reduction runs along
    an axis of the same dimension where it can, so that one tile of a tensor serves all its uses."""

    def __init__(
        self, held: Mapping[Node, Buffer], dimensions: Dimensions, storage: DType, group: list[Node]
    ) -> None:
        self.held, self.dimensions = held, dimensions
        self.extents: dict[str, int] = {}
        self.names: dict[Buffer, str] = {}
        self.dtypes: dict[str, DType] = {}
        self.precision = Precision(storage, self.dtypes)
        self._result_letters, self._reduced_letters = _letters("ijmnpqrs"), _letters("kcdefgh")
        self._parts: dict[tuple[str, str, int], str] = {}
        self._along: dict[int, list[str]] = {}
        self.loops = {
            axis: self._part("", str(axis), n) for axis, n in enumerate(group[0].shape) if n > 1
        }
        for node, (axis, name) in itertools.product(group, self.loops.items()):
            self._along.setdefault(dimensions.of(node, axis), []).append(name)
        inside = walk([operand for node in group for operand in node.operands], stop=held)
        leaves = {node: "" for node in (*inside, *group) if node in held}
        self.elements = Elements(leaves, binder=self._binder, read=self._read)
        self.inlined = [node for node in inside if node not in held]

    def name(self, buffer: Buffer) -> str:
        name = self.names.setdefault(buffer, f"t{len(self.names)}")
        self.dtypes[name] = buffer.dtype
        return name

    def _part(self, axis: str, role: str, extent: int) -> str:
        if (axis, role, extent) not in self._parts:
            name = self._parts[axis, role, extent] = next(self._result_letters)
            self.extents[name] = extent
        return self._parts[axis, role, extent]

    def _halo_axis(self, position: Index) -> str:
        return self._part(str(position), "halo", position.bounds(self.extents)[1] + 1)

    def _binder(self, node: Node, axis: int, taken: frozenset[str]) -> str:
        known = self._along.setdefault(self.dimensions.of(node, axis), [])
        if not (usable := [name for name in known if name not in taken]):
            known.append(name := next(self._reduced_letters))
            self.extents[name] = node.shape[axis]
        return (usable or known[-1:])[0]

    def _read(self, _: str, node: Node, at: At) -> Term:
        if len(self.elements.known) > _MOST_TERMS:
            raise Infeasible("the stage is too large")
        affine = all(digit.is_affine for digit in at)
        return Read(self.name(self.held[node]), at if affine else (flatten(at, node.shape),))

    def pieces(self, node: Node) -> list[Piece]:
        at = tuple(Index.of(self.loops.get(axis, ZERO)) for axis in range(len(node.shape)))
        whole = Piece(
            tuple(self.loops.values()), at, self.precision.essential(self.elements.of(node, at))
        )
        found = Splitter(self.extents, self._part).pieces(whole)
        seams = [inner for inner in self.inlined if isinstance(inner.operator, Pad | Concatenate)]
        pieces = list(itertools.islice(found, _MOST_PIECES + 1 if seams else None))
        if seams and len(pieces) > _MOST_PIECES:
            raise _Obstacle(seams)
        terms = list(subterms(*(piece.term for piece in pieces)))
        for term in terms:
            self._require_plain(term, node, seams, _scans(terms))
        return pieces

    def _require_plain(self, term: Term, root: Node, seams: list[Node], scanned: bool) -> None:
        if isinstance(term, Case) and (scanned or not halo_of(term, self._halo_axis)):
            raise _Obstacle(seams)
        if not all(index.is_affine for index in term.indices):
            reshapes = (n for n in (*self.inlined, root) if isinstance(n.operator, Reshape))
            raise _Obstacle([node.operands[0] for node in reshapes])
        if isinstance(term, Fold) and not self._is_whole(term):
            scans = [n for n in (*self.inlined, root) if isinstance(n.operator, Scan)]
            raise _Obstacle([n for n in scans if n is not root] or [root.operands[0]])

    def _is_whole(self, term: Fold) -> bool:
        """Whether it reduces a whole axis, or scans one that nothing inside it uses otherwise."""
        extent, along = self.extents[term.variable], (term.stop - 1).variable
        if along is None:
            return term.stop == Index.of(extent)
        inside = {inner.variable for inner in subterms(term.body) if isinstance(inner, Fold)}
        return self.extents[along] == extent and along not in term.body.free | inside

    def stage(
        self, loops: tuple[str, ...], stores: tuple[Store, ...]
    ) -> tuple[Stage, dict[str, Buffer]]:
        terms = list(subterms(*(store.term for store in stores)))
        reduced = [
            term.variable for term in terms if isinstance(term, Fold) and not term.stop.parts
        ]
        used = {store.tensor for store in stores}.union(*(store.term.tensors for store in stores))
        buffers = {name: buffer for buffer, name in self.names.items() if name in used}
        axes = tuple((name, self.extents[name]) for name in dict.fromkeys([*loops, *reduced]))
        tensors = tuple((name, TensorType(b.dtype, b.shape)) for name, b in buffers.items())
        halos = {} if _scans(terms) else {t: h for t in terms if (h := halo_of(t, self._halo_axis))}
        own = {axis: self.extents[axis] for halo in halos.values() for axis, _ in halo.at}
        storage = self.precision.storage
        return Stage(
            loops, stores, axes, tensors, storage, (*halos.items(),), (*own.items(),)
        ), buffers
