"""A plan as two files: `plan.json`, and its weights beside it."""

from __future__ import annotations

import hashlib
import io
import itertools
import json
import math
import mmap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.serialize import dump_kernel, load_kernel, load_size
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.opaque import Host
from tilewright.program.ir.dtypes import Array, DType, compact
from tilewright.program.ir.graph import Graph, Node, Program
from tilewright.program.ir.model import Port
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.ranges import range_text, written
from tilewright.program.json_graph import Json, dump_program, load_program
from tilewright.synthesis.plans.plan import Alias, Binding, Launch, OnHost, Plan, Step
from tilewright.synthesis.results.winner import NO_LIMITS

FORMAT, VERSION = "tilewright-plan", 1
PLAN, WEIGHTS = "plan.json", "weights.bin"

_ALIGNMENT, _PIECE_BYTES = 64, 1 << 20
_SAVE_AGAIN = "Copy the plan's folder again, or make it anew with `tilewright optimize --out`."


@dataclass(frozen=True)
class Saved:
    """A plan that was read back. Its weights are empty until `with_weights` gives them."""

    plan: Plan
    report: Json
    table: Json  # where the weights are in their file

    def with_weights(self, content: bytes | mmap.mmap) -> Plan:
        if len(content) != self.table["bytes"]:
            raise _damaged(f"{WEIGHTS} has {len(content):,} bytes, not {self.table['bytes']:,}")
        if _digest(content) != self.table["sha256"]:
            raise _damaged(f"{WEIGHTS} is damaged, or belongs to another plan")
        weights = {}
        for place in self.table["tensors"]:
            (dtype, shape), stored = self.plan.tensors[place["tensor"]], place["shape"]
            flat = np.frombuffer(content, dtype.numpy, math.prod(stored), place["offset"])
            weights[place["tensor"]] = np.broadcast_to(flat.reshape(stored), shape)
        return replace(self.plan, weights=weights)


def dump_plan(plan: Plan, report: Json) -> dict[str, bytes]:
    weights = io.BytesIO()
    table = _write_weights(plan.weights, weights)
    return {PLAN: _document(plan, report, table), WEIGHTS: weights.getvalue()}


def write_plan(plan: Plan, folder: Path) -> None:
    """For `mapped_plan`, without a report. The weights' file is never in memory."""
    with (folder / WEIGHTS).open("wb") as stream:
        table = _write_weights(plan.weights, stream)
    (folder / PLAN).write_bytes(_document(plan, {}, table))


def mapped_plan(folder: Path) -> Plan:
    """Its weights are read in place, so their file must not change while it lives."""
    saved = load_plan((folder / PLAN).read_bytes())
    if not saved.table["bytes"]:  # an empty file cannot be mapped
        return saved.with_weights(b"")
    with (folder / WEIGHTS).open("rb") as stream:
        return saved.with_weights(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))


def _document(plan: Plan, report: Json, weights: Json) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": plan.name,
        "inputs": [{**port._asdict(), "tensor": tensor} for port, tensor in plan.inputs],
        "outputs": [{**port._asdict(), "tensor": tensor} for port, tensor in plan.outputs],
        "tensors": [
            {"dtype": t.dtype.value, "shape": [*map(written, t.shape)]} for t in plan.tensors
        ],
        "weights": weights,
        "steps": [_dump_step(step) for step in plan.steps],
        **({"setup": [_dump_step(step) for step in plan.setup]} if plan.setup else {}),
        **({"inplace": [*map(list, plan.inplace)]} if plan.inplace else {}),
        "kernels": {name: dump_kernel(kernel) for name, kernel in plan.kernels.items()},
        "report": report,
    }
    text = json.dumps(document | {"sha256": _seal(document)}, separators=(",", ":"))
    return text.encode() + b"\n"


def structure_digest(plan: Plan) -> str:
    """Of what a call does, whatever the names and the weights. It prepares none of those."""
    numbers = {name: number for number, name in enumerate(plan.kernels)}
    steps = [
        step | {"label": None, "kernel": numbers.get(step.get("kernel", ""))}
        for step in map(_dump_step, (*plan.setup, *plan.steps))
    ]
    ports = [(port.dtype, tensor) for port, tensor in (*plan.inputs, *plan.outputs)]
    parts = {
        "steps": steps,
        "ports": ports,
        "tensors": [*map(str, plan.tensors), *map(range_text, plan.dims)],
    }
    return _seal(parts | {"kernels": list(map(dump_kernel, plan.kernels.values()))})


def load_plan(content: bytes) -> Saved:
    document = _opened(content)
    try:
        tensors = tuple(
            TensorType(DType(t["dtype"]), tuple(map(load_size, t["shape"])))
            for t in document["tensors"]
        )
        table = document["weights"]
        plan = Plan(
            document["name"],
            tensors,
            tuple(map(_load_binding, document["inputs"])),
            tuple(map(_load_binding, document["outputs"])),
            {place["tensor"]: np.empty(0) for place in table["tensors"]},
            tuple(map(_load_step, document["steps"])),
            {name: load_kernel(kernel) for name, kernel in document["kernels"].items()},
            tuple(map(_load_launch, document.get("setup", ()))),
            inplace=tuple((result, old) for result, old in document.get("inplace", ())),
        )
        _check_wiring(plan)
        return Saved(plan, document["report"], table)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(f"the plan is malformed ({type(error).__name__}: {error})") from None


def fitted(plan: Plan, target: Target, report: Mapping[str, Any], threads: int | None) -> Target:
    """The target on which a plan that may be from elsewhere runs here. The check is no proof."""
    target = backend_of(target).adopt(report, threads)
    for name, kernel in plan.kernels.items():
        if broken := next(backend_of(target).obstacles(kernel), None):
            cause = f"the kernel {name} does not fit this {target.name}: {broken}"
            raise InputError("bad_plan", cause, f"Optimize {plan.name} again on this machine.")
    return target


def _damaged(cause: str) -> InputError:
    return InputError("bad_plan", cause, _SAVE_AGAIN)


def _digest(content: bytes | mmap.mmap) -> str:
    return hashlib.sha256(content).hexdigest()


def _seal(document: Json) -> str:
    """Of the content, so that another layout or line ending is no change."""
    return _digest(json.dumps(document, sort_keys=True).encode())


def _opened(content: bytes) -> Json:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _damaged(f"the plan is cut short or is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise _damaged("this is not a plan")
    if document.get("version") != VERSION:
        cause = f"the plan has format version {document.get('version')!r:.40}, not {VERSION}"
        raise InputError("unknown_version", cause, "Upgrade Tilewright.")
    if document.pop("sha256", None) != _seal(document):
        raise _damaged("the plan was changed after it was saved, so its proofs are not about it")
    return document


def _write_weights(weights: Mapping[int, Array], stream: BinaryIO) -> Json:
    """Gives their table. An axis along which a weight only repeats itself is stored once."""
    digest, places = hashlib.sha256(), list[Json]()
    for tensor, array in weights.items():
        once, gap = compact(array), bytes(-stream.tell() % _ALIGNMENT)
        offset = stream.tell() + len(gap)
        places.append({"tensor": tensor, "offset": offset, "shape": list(once.shape)})
        for piece in itertools.chain([gap], _pieces(once)):
            stream.write(piece)
            digest.update(piece)
    return {"bytes": stream.tell(), "sha256": digest.hexdigest(), "tensors": places}


def _pieces(array: Array) -> Iterator[bytes]:
    """Its bytes in row-major order, without a copy of them all."""
    if array.nbytes <= _PIECE_BYTES:
        yield array.tobytes()
    elif (rows := _PIECE_BYTES * len(array) // array.nbytes) == 0:
        yield from itertools.chain.from_iterable(map(_pieces, array))
    else:
        yield from (array[at : at + rows].tobytes() for at in range(0, len(array), rows))


def _load_binding(data: Json) -> Binding:
    return Binding(Port(data["name"], data["dtype"]), data["tensor"])


def _dump_step(step: Step) -> Json:
    wiring = {"reads": list(step.reads), "writes": list(step.writes)}
    if isinstance(step, Alias):
        return {"op": "alias", **wiring}
    if isinstance(step, Launch):
        return {"op": "launch", "kernel": step.kernel, **wiring}
    # A JSON graph has no ONNX operators, so there it computes only such an operator's operands.
    graph, last = step.graph, step.graph.outputs[0]
    entry: Json = {"op": "host", "label": step.label, **wiring}
    if isinstance(last.operator, Host):
        entry["then"], graph = last.operator.to_json(), Graph(graph.inputs, last.operands)
    arguments = tuple(f"x{n}" for n in range(len(graph.inputs)))
    return entry | {"graph": dump_program(Program("host", arguments, graph))}


def _load_launch(data: Json) -> Launch:
    return Launch(tuple(data["reads"]), tuple(data["writes"]), data["kernel"])


def _load_step(data: Json) -> Step:
    reads, writes = tuple(data["reads"]), tuple(data["writes"])
    if data["op"] == "alias":
        return Alias((reads[0],), (writes[0],))
    if data["op"] == "launch":
        return _load_launch(data)
    graph = load_program(data["graph"], limits=NO_LIMITS).graph
    if "then" in data:
        graph = Graph(graph.inputs, (Node(Host.from_json(data["then"]), graph.outputs),))
    return OnHost(reads, writes, graph, data["label"])


def _check_wiring(plan: Plan) -> None:
    known = {*plan.weights, *(binding.tensor for binding in plan.inputs)}
    for number, step in enumerate((*plan.setup, *plan.steps), start=1):
        if not (known.issuperset(step.reads) and known.isdisjoint(step.writes)):
            raise ValueError(f"step {number} reads a tensor before it is made, or makes one twice")
        if not _fits(step, plan):
            raise ValueError(f"step {number} is given tensors of other types than it takes")
        known.update(step.writes)
    if not known.issuperset(binding.tensor for binding in plan.outputs):
        raise ValueError("a result is never made")
    updated = {plan.inputs[old].tensor: plan.outputs[result].tensor for result, old in plan.inplace}
    written = {
        t for step in plan.steps if isinstance(step, Launch) for t in plan.shared(step).values()
    }
    if written - updated.keys() or any(
        plan.tensors[a] != plan.tensors[b] for a, b in updated.items()
    ):
        raise ValueError("an update in place does not fit its input")


def _fits(step: Step, plan: Plan) -> bool:
    types = [plan.tensors[tensor] for tensor in (*step.reads, *step.writes)]
    if isinstance(step, Alias):
        return len({(tensor.dtype, tensor.size) for tensor in types}) == 1
    if isinstance(step, OnHost):
        return types == [node.type for node in (*step.graph.inputs, *step.graph.outputs)]
    kernel = plan.kernels[step.kernel]
    return types == [TensorType(b.dtype, b.shape) for b in (*kernel.arguments, *kernel.results)]
