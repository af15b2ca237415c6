"""A kernel with run-time sizes at one set of them, for interpreting and simulating it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilewright.hardware.ir.kernel import Access, Body, Buffer, Call, Compute, Kernel, Loop, Operand
from tilewright.program.ir.index import Index
from tilewright.program.ir.ranges import Sizes, resolved
from tilewright.program.ir.terms import Reduction, Term


def kernel_at(kernel: Kernel, sizes: Sizes) -> Kernel:
    if not kernel.dims:
        return kernel
    arguments, results = resolved((kernel.arguments, kernel.results), sizes)
    body = body_at(kernel.versions[kernel.choice(sizes)].body, sizes)
    return Kernel(arguments, results, body, inplace=kernel.inplace)


def body_at(body: Body, sizes: Sizes) -> Body:
    return _Instance(sizes).body(body)


@dataclass(frozen=True)
class _Instance:
    sizes: Sizes

    def body(self, body: Body) -> Body:
        found: list[Buffer | Loop | Compute | Call] = []
        for statement in body:
            if isinstance(statement, Buffer):
                found.append(resolved(statement, self.sizes))
            elif isinstance(statement, Loop):
                trips = statement.trips.at(self.sizes)
                found.append(replace(statement, trips=trips, body=self.body(statement.body)))
            elif isinstance(statement, Call):
                found.append(self.call(statement))
            else:
                found.append(self.compute(statement))
        return tuple(found)

    def call(self, call: Call) -> Call:
        sizes = self.sizes
        return replace(
            call,
            extents={axis: tuple(n.at(sizes) for n in ns) for axis, ns in call.extents.items()},
            operands={name: self.operand(operand) for name, operand in call.operands.items()},
            flags={name: flag.at(sizes) for name, flag in call.flags.items()},
        )

    def compute(self, compute: Compute) -> Compute:
        value = self.term(compute.value)
        return Compute(
            {name: extent.at(self.sizes) for name, extent in compute.extents.items()},
            self.access(compute.result),
            value,
            resolved(tuple(b for b in compute.sources if b.name in value.tensors), self.sizes),
            replace(compute.hints, ahead=tuple(map(self.access, compute.hints.ahead))),
            compute.row and self.access(compute.row),
        )

    def operand(self, operand: Operand) -> Operand:
        if isinstance(operand, Access):
            return self.access(operand)
        return operand.at(self.sizes) if isinstance(operand, Index) else operand

    def access(self, access: Access) -> Access:
        index = tuple(digit.at(self.sizes) for digit in access.index)
        return Access(
            resolved(access.buffer, self.sizes), index, resolved(access.picked, self.sizes)
        )

    def term(self, term: Term) -> Term:
        if not term.dims:
            return term
        children = tuple(map(self.term, term.children))
        indices = tuple(index.at(self.sizes) for index in term.indices)
        if isinstance(term, Reduction):  # it stays one, even of one element
            return term.over(indices[0], indices[1], children[0])
        return term.rebuilt(children, indices)
