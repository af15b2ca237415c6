"""Validates a kernel against a graph by running it once, with symbols for its loop counters."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from tilewright.hardware.kernel import Access, Body, Buffer, Call, Kernel, Loop, calls
from tilewright.hardware.rules import violations
from tilewright.hardware.target import Target
from tilewright.program.elements import Elements
from tilewright.program.graph import Graph, Node
from tilewright.program.index import ZERO, Index, flatten
from tilewright.program.operators import At
from tilewright.program.terms import Read, Term, case, substitute
from tilewright.verifier import smt
from tilewright.verifier.context import Context
from tilewright.verifier.equality import require_equal
from tilewright.verifier.loops import Trip, summarise
from tilewright.verifier.precision import Precision
from tilewright.verifier.semantics import Instance
from tilewright.verifier.solver import Proof, Solver
from tilewright.verifier.verdicts import Unproved, Verdict
from tilewright.verifier.writes import Write, never_collide, require_covered


def validate(
    kernel: Kernel,
    graph: Graph,
    target: Target,
    solver: Solver,
    holds: Mapping[str, Node] | None = None,
) -> Verdict:
    """Prove that the kernel obeys the target's rules and that its results are the graph's.

    `holds` may say which node a scratch buffer off the chip is meant to hold. That is proved, not
    believed: it only lets the proof go one stage at a time."""

    def argument(proof: Proof) -> None:
        for violation in violations(kernel, target):
            raise Unproved(violation)
        for buffers, nodes in ((kernel.arguments, graph.inputs), (kernel.results, graph.outputs)):
            if [(buffer.dtype, buffer.shape) for buffer in buffers] != [n.type for n in nodes]:
                raise Unproved("the kernel's arguments or results are not the program's")
        _Validator(kernel, graph, target, Context(proof), holds or {}).run()

    return solver.attempt(argument)


@dataclass
class _Frame:
    """The state of one body. `carried` names what outer buffers held when this trip began."""

    carried: dict[str, str] = field(default_factory=dict)
    allocated: dict[str, Buffer] = field(default_factory=dict)
    writes: dict[str, list[Write]] = field(default_factory=dict)


class _Validator:
    def __init__(
        self, kernel: Kernel, graph: Graph, target: Target, top: Context, holds: Mapping[str, Node]
    ) -> None:
        self.kernel, self.target, self.top = kernel, target, top
        self.frames = [_Frame()]
        self.serials = itertools.count()
        self.meant = dict(holds) | {
            b.name: n for b, n in zip(kernel.results, graph.outputs, strict=True)
        }
        # Buffers that are proved whole and final, and those of them that hold a node unrounded.
        self.sealed = {buffer.name: buffer.dtype for buffer in kernel.arguments}
        self.inputs = dict(zip(graph.inputs, self.sealed, strict=False))
        self.nodes: dict[str, Node] = {}
        self.precision = Precision(graph.storage, self.sealed)

    def run(self) -> None:
        self._body((*self.kernel.arguments, *self.kernel.results, *self.kernel.body), {}, self.top)
        for result in self.kernel.results:
            self._seal(result)

    def _body(self, body: Body, names: Mapping[str, Index], context: Context) -> None:
        for statement in body:
            if isinstance(statement, Buffer):
                if self._allocation(statement.name):
                    raise Unproved(f"{statement.name} is allocated twice")
                self.frames[-1].allocated[statement.name] = statement
            elif isinstance(statement, Loop):
                self._loop(statement, names, context)
            else:
                self._call(statement, names, context)

    def _allocation(self, name: str) -> Buffer | None:
        return next((f.allocated[name] for f in self.frames if name in f.allocated), None)

    def _fresh(self, name: str) -> str:
        return f"{name}~{next(self.serials)}"

    def _loop(self, loop: Loop, names: Mapping[str, Index], context: Context) -> None:
        if loop.counter in names or not loop.trips.free <= names.keys():
            raise Unproved(f"the loop over {loop.counter} hides a counter or uses an unknown one")
        counter, trips = self._fresh(loop.counter), loop.trips.substitute(names)
        context.require(smt.nonnegative(trips - 1), f"the loop over {loop.counter} has a trip")
        carried = {name: self._fresh(name) for name in self._written(loop.body)}
        self.frames.append(_Frame(carried))
        inside = context.ranging({counter: trips})
        self._body(loop.body, {**names, loop.counter: Index.of(counter)}, inside)
        for name, writes in self.frames.pop().writes.items():
            if buffer := self._allocation(name):
                before = partial(self._read, buffer)
                summary = summarise(
                    writes, Trip(counter, trips, buffer, carried[name], before, context)
                )
                if any(not write.value.tensors.isdisjoint(carried.values()) for write in summary):
                    raise Unproved(
                        f"{name} depends on what an earlier trip of {loop.counter} wrote"
                    )
                self.frames[-1].writes.setdefault(name, []).extend(summary)

    def _written(self, body: Body) -> list[str]:
        return [
            call.accesses[name].buffer.name
            for call in calls(body)
            for name in self.target.instructions[call.instruction].written
        ]

    def _call(self, call: Call, names: Mapping[str, Index], context: Context) -> None:
        instruction = self.target.instructions[call.instruction]
        own = {name: Index.of(self._fresh(name)) for name in call.variables(*instruction.axes)}
        if not call.shaping.union(*(flag.free for flag in call.flags.values())) <= names.keys():
            raise Unproved(f"{call.instruction} uses an unknown counter")
        instance = Instance(call, instruction, {**names, **own})
        self._require_sound_tiles(instance, context)
        readers = {a.buffer.name: partial(self._read, a.buffer) for a in call.accesses.values()}
        writes = []
        for name, term in instance.results().items():
            access, parameters = (
                call.accesses[name],
                instance.extents(*instruction.slots[name].axes),
            )
            value = context.ranging(parameters).simplify(term, readers)
            write = Write(
                parameters,
                instance.index(access),
                self.precision.stored(value, access.buffer.dtype),
            )
            claim = f"{call.instruction} writes each element of {access.buffer.name} once"
            context.require(never_collide([write], list(parameters)), claim)
            writes.append((access, write))
        for access, write in writes:
            if access.buffer.name in self.sealed or access.shape != access.buffer.shape:
                raise Unproved(f"{access.buffer.name} must not be written here")
            self.frames[-1].writes.setdefault(access.buffer.name, []).append(write)

    def _require_sound_tiles(self, instance: Instance, context: Context) -> None:
        call, instruction = instance.call, instance.instruction
        for access in call.accesses.values():
            if self._allocation(access.buffer.name) != access.buffer:
                raise Unproved(f"{access.buffer.name} is not allocated here")
        for name in instruction.written:
            if any(
                self._overlaps(instance, name, other) for other in call.accesses if other != name
            ):
                raise Unproved(f"{call.instruction} overwrites an operand that it still needs")
        extents = instance.extents(*instruction.axes)
        filled = smt.all_of(smt.nonnegative(extent - 1) for extent in extents.values())
        context.require(filled, f"no tile of {call.instruction} is empty")
        inside = smt.all_of(
            smt.within(digit, extent)
            for access in call.accesses.values()
            for digit, extent in zip(instance.index(access), access.shape, strict=True)
        )
        claim = f"{call.instruction} stays inside {', '.join(sorted(call.buffers))}"
        context.ranging(extents).require(inside, claim)

    @staticmethod
    def _overlaps(instance: Instance, written: str, other: str) -> bool:
        """Two operands may share a buffer only to update each element in place."""
        accesses: Mapping[str, Access] = instance.call.accesses
        if accesses[written].buffer != accesses[other].buffer:
            return False
        return accesses[written] != accesses[other] or other in instance.instruction.written

    def _read(self, buffer: Buffer, at: At, context: Context) -> Term:
        name = buffer.name
        off_chip = not self.target.memories[buffer.memory].on_chip
        settled = name in self.meant and not any(name in frame.carried for frame in self.frames)
        if name in self.sealed or (off_chip and settled):
            self._seal(buffer)
            return Read(name, (Access(buffer, at).address,))
        if len(at) != len(buffer.shape):
            raise Unproved(f"{name} is read by flat position while it is being written")
        partial_writes = []
        for write in self._history(name, at):
            if isinstance(write, Term):
                value = write
                break
            guess, guards = write.locate(at)
            value, covers = substitute(write.value, guess), write.covers(at)
            reached = context.decide(covers, f"that a read of {name} finds an earlier write")
            if reached:
                break
            if reached is None:
                partial_writes.append((guards, value))
                context = context.assuming(smt.negation(covers))
        else:
            raise Unproved(f"{name} may be read before it is written")
        for guards, newer in reversed(partial_writes):
            value = case(guards, newer, value)
        return value

    def _history(self, name: str, at: At) -> list[Write | Term]:
        """The buffer's writes, latest first, as far back as a trip that may have changed it."""
        history: list[Write | Term] = []
        for frame in reversed(self.frames):
            history += reversed(frame.writes.get(name, []))
            if name in frame.allocated:
                break
            if name in frame.carried:
                return [*history, Read(frame.carried[name], at)]
        return history

    def _seal(self, buffer: Buffer) -> None:
        """Prove that the buffer holds its node. From then on it is known by name alone."""
        if buffer.name in self.sealed:
            return
        node, writes = self.meant[buffer.name], self.frames[0].writes.get(buffer.name, [])
        if node.shape != buffer.shape or buffer.name not in self.frames[0].allocated:
            raise Unproved(f"{buffer.name} cannot hold a tensor of shape {node.shape}")
        require_covered(writes, buffer.shape, self.top, buffer.name)
        read = frozenset().union(*(write.value.tensors for write in writes))
        leaves = {self.nodes[name]: name for name in sorted(read) if name in self.nodes}
        elements = Elements(leaves | self.inputs, read=_flat_read)
        unrounded = True
        for write in writes:
            context = self.top.ranging(write.parameters)
            units = {name: ZERO for name, n in write.parameters.items() if n == Index.of(1)}
            wanted = context.simplify(substitute(elements.of(node, write.index), units))
            wanted = self.precision.essential(wanted)
            unrounded &= self.precision.keeps(wanted, buffer.dtype)
            found = context.simplify(substitute(write.value, units))
            claim = f"the kernel's {buffer.name} equals the program's"
            require_equal(found, self.precision.stored(wanted, buffer.dtype), context, claim)
        self.sealed[buffer.name] = buffer.dtype
        if unrounded:
            self.nodes[buffer.name] = node


def _flat_read(name: str, node: Node, index: At) -> Term:
    return Read(name, (flatten(index, node.shape),))
