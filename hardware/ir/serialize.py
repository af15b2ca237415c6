"""Kernels, terms and indices as JSON values, for the cache, plans and certificates."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Any

from tilewright.hardware.ir.kernel import (
    Access,
    Body,
    Buffer,
    Call,
    Compute,
    Hints,
    Kernel,
    Loop,
    Operand,
    Picked,
    Small,
    Statement,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Atom, Index, Least, Quotient
from tilewright.program.ir.ranges import parse_size, written
from tilewright.program.ir.sizes import Size, lowest
from tilewright.program.ir.terms import (
    Apply,
    Case,
    Link,
    Lookup,
    Number,
    Position,
    Read,
    Reduction,
    Symbol,
    Term,
)

VERSION = 1
_FRACTION = re.compile(r"-?\d+(/\d+)?")  # with an exponent, a short text could fill the memory


def dump_kernel(kernel: Kernel) -> dict[str, Any]:
    data = {
        "version": VERSION,
        "arguments": [_dump_statement(buffer) for buffer in kernel.arguments],
        "results": [_dump_statement(buffer) for buffer in kernel.results],
        "body": [_dump_statement(statement) for statement in kernel.body],
    }
    if small := kernel.small:
        data["small"] = {"most": small.most, "body": [*map(_dump_statement, small.body)]}
    if kernel.inplace:
        data["inplace"] = [*map(list, kernel.inplace)]
    return data


def load_kernel(data: dict[str, Any]) -> Kernel:
    if data["version"] != VERSION:
        raise ValueError(f"cannot read a kernel of format version {data['version']}")
    buffers: dict[str, Buffer] = {}

    def body(items: list[dict[str, Any]]) -> Body:
        return tuple(_load_statement(item, buffers) for item in items)

    return Kernel(
        tuple(_load_buffer(item, buffers) for item in data["arguments"]),
        tuple(_load_buffer(item, buffers) for item in data["results"]),
        body(data["body"]),
        Small(int(small["most"]), body(small["body"])) if (small := data.get("small")) else None,
        tuple((_integer(result, 0), _integer(at, 0)) for result, at in data.get("inplace", ())),
    )


def _dump_statement(statement: Statement) -> dict[str, Any]:
    match statement:
        case Buffer(name, memory, dtype, shape):
            sizes = list(map(written, shape))
            return {"buffer": name, "memory": memory, "dtype": str(dtype), "shape": sizes}
        case Loop(counter, trips, body, parallel):
            inside = [_dump_statement(item) for item in body]
            loop = {"loop": counter, "trips": dump_index(trips), "body": inside}
            return loop | {"parallel": True} if parallel else loop
        case Compute():
            return _dump_compute(statement)
    return {
        "call": statement.instruction,
        "extents": {axis: list(map(dump_index, ns)) for axis, ns in statement.extents.items()},
        "operands": {name: _dump_operand(item) for name, item in statement.operands.items()},
        "options": dict(statement.options),
        "flags": {name: dump_index(flag) for name, flag in statement.flags.items()},
    }


def _load_buffer(data: dict[str, Any], buffers: dict[str, Buffer]) -> Buffer:
    name, shape = data["buffer"], tuple(map(load_size, data["shape"]))
    buffers[name] = Buffer(name, data["memory"], DType(data["dtype"]), shape)
    return buffers[name]


def _load_statement(data: dict[str, Any], buffers: dict[str, Buffer]) -> Statement:
    if "buffer" in data:
        return _load_buffer(data, buffers)
    if "loop" in data:
        body = tuple(_load_statement(item, buffers) for item in data["body"])
        return Loop(data["loop"], load_index(data["trips"]), body, data.get("parallel", False))
    if "sweep" in data:
        return _load_compute(data, buffers)
    return Call(
        data["call"],
        {axis: tuple(map(load_index, ns)) for axis, ns in data["extents"].items()},
        {name: _load_operand(item, buffers) for name, item in data["operands"].items()},
        data["options"],
        {name: load_index(flag) for name, flag in data["flags"].items()},
    )


def _dump_compute(compute: Compute) -> dict[str, Any]:
    hints = compute.hints
    rare: dict[str, Any] = {"row": _dump_operand(compute.row)} if compute.row else {}
    if hints.warps:
        rare["launch"] = [hints.warps, hints.stages, hints.bulk, hints.programs]
    return {
        "sweep": [[name, dump_index(extent)] for name, extent in compute.extents.items()],
        "result": _dump_operand(compute.result),
        "value": _dump_term(compute.value),
        "sources": [buffer.name for buffer in compute.sources],
        "lanes": hints.lanes,
        "tile": dict(hints.tile),
        "streams": hints.streams,
        "ahead": [_dump_operand(access) for access in hints.ahead],
    } | rare


def _load_compute(data: dict[str, Any], buffers: dict[str, Buffer]) -> Compute:
    ahead = tuple(_load_access(access, buffers) for access in data["ahead"])
    return Compute(
        {name: load_index(extent) for name, extent in data["sweep"]},
        _load_access(data["result"], buffers),
        load_terms(data["value"])[-1],
        tuple(buffers[name] for name in data["sources"]),
        Hints(data["lanes"], data["tile"], data["streams"], ahead, *data.get("launch", ())),
        _load_access(data["row"], buffers) if "row" in data else None,
    )


class TermTable:
    """Each subterm once, after its children, to which it refers by their places in `rows`."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self._places: dict[Term, int] = {}

    def place(self, term: Term) -> int:
        if term not in self._places:
            children, indices = [*map(self.place, term.children)], [*map(dump_index, term.indices)]
            self._places[term] = len(self.rows)
            self.rows.append([_head(term), children, indices])
        return self._places[term]


def _dump_term(root: Term) -> list[Any]:
    (table := TermTable()).place(root)
    return table.rows


def _head(term: Term) -> list[str]:
    match term:
        case Read(tensor):
            return ["read", tensor]
        case Apply(function):
            return ["apply", function]
        case Reduction(function, variable):
            return ["fold", function, variable]
        case Number() | Symbol():
            return ["constant", str(term)]
    return [type(term).__name__.lower()]


def load_terms(rows: list[Any]) -> list[Term]:
    terms: list[Term] = []
    for head, children, indices in rows:
        parts = tuple(terms[_integer(place, least=0)] for place in children)
        terms.append(_built(head, parts, tuple(map(load_index, indices))))
    return terms


def _built(head: list[str], children: tuple[Term, ...], indices: tuple[Index, ...]) -> Term:
    match head:
        case ["read", str(tensor)]:
            return Read(tensor, indices)
        case ["apply", str(function)]:
            return Apply(function, children)
        case ["fold", str(function), str(variable)]:
            return Reduction(function, variable, indices[0], indices[1], children[0])
        case ["constant", text]:
            return _load_constant(text)
        case ["position"]:
            return Position(indices[0])
        case ["case"]:
            return Case(indices, *children)
        case ["lookup"] if isinstance(children[0], Read):
            return Lookup(children[0], children[1], *indices)
        case ["link"]:
            return Link(*children)
    raise ValueError(f"cannot read the term {head}")


def _load_access(data: dict[str, Any], buffers: dict[str, Buffer]) -> Access:
    picked = Picked(*map(load_size, data["picked"])) if "picked" in data else None
    return Access(buffers[data["buffer"]], tuple(map(load_index, data["at"])), picked)


def _dump_operand(operand: Operand) -> dict[str, Any]:
    if isinstance(operand, Access):
        picked = {"picked": [*map(written, operand.picked)]} if operand.picked else {}
        return {"buffer": operand.buffer.name, "at": [*map(dump_index, operand.index)], **picked}
    if isinstance(operand, Index):
        return {"index": dump_index(operand)}
    return {"constant": _dump_constant(operand)}


def _load_operand(data: dict[str, Any], buffers: dict[str, Buffer]) -> Operand:
    if "buffer" in data:
        return _load_access(data, buffers)
    return load_index(data["index"]) if "index" in data else _load_constant(data["constant"])


def _dump_constant(term: Term) -> Any:
    """A fraction or a symbol as text; otherwise a function's name and its arguments."""
    if isinstance(term, Apply):
        return [term.function, *map(_dump_constant, term.arguments)]
    return str(term)


def _load_constant(data: Any) -> Term:
    if isinstance(data, list):
        return Apply(data[0], tuple(map(_load_constant, data[1:])))
    if not (data.isalpha() or _FRACTION.fullmatch(data)):
        raise ValueError(f"{data!r:.40} is no constant")
    return Symbol(data) if data.isalpha() else Number(Fraction(data))


def dump_index(index: Index) -> list[Any]:
    """The constant, then a pair of atom and factor for each part."""
    return [index.constant, *([_dump_atom(atom), written(factor)] for atom, factor in index.parts)]


def load_index(data: list[Any]) -> Index:
    factors = {_load_atom(atom): load_size(factor) for atom, factor in data[1:]}
    return Index.linear(factors, _integer(data[0]))


def _dump_atom(atom: Atom) -> Any:
    if isinstance(atom, Quotient):
        return {"dividend": dump_index(atom.dividend), "divisor": written(atom.divisor)}
    if isinstance(atom, Size):
        return {"size": written(atom)}
    return atom if isinstance(atom, str) else {"least": list(map(dump_index, atom.options))}


def _load_atom(data: Any) -> Atom:
    if isinstance(data, str):
        return data
    if data.get("least"):
        return Least(tuple(map(load_index, data["least"])))
    if "size" in data:
        if type(size := load_size(data["size"])) is not Size or [n for _, n in size.terms] != [1]:
            raise ValueError(f"{size} is no product of run-time sizes")
        return size
    _integer(lowest(divisor := load_size(data["divisor"])), least=1)
    return Quotient(load_index(data["dividend"]), divisor)


def load_size(data: Any) -> int:
    return parse_size(data, {}) if isinstance(data, str) and "[" in data else _integer(data)


def _integer(data: Any, least: int | None = None) -> int:
    if type(data) is not int or (least is not None and data < least):
        raise ValueError(f"{data!r:.40} is no integer, or is too small")
    return data
