"""The figures of a report: graphs, stages, engines, the roofline and the floor."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.hardware.backend import Json, Peaks, backend_of
from tilewright.hardware.ir.kernel import Body
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.operators import Constant, Input, Map, Reduce, Scan
from tilewright.synthesis.fusion.partition import Partition, Partitioner
from tilewright.synthesis.fusion.roofline import floor_us, least_product_ns, traffic_bytes
from tilewright.synthesis.schedulers.base import AnyScheduler
from tilewright.synthesis.schedulers.candidates import Candidate

_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}
# A processor's clock drifts by about a tenth, and kernels come within a few percent of a peak.
_MARGIN = 0.9


def graph_figure(graph: Graph, partition: Partition | None) -> Json:
    """Nodes in an order in which operands come first. One that is computed anew in several stages
    lists them all."""
    stages = _stages_of_nodes(partition) if partition else {}
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    nodes = [
        {"id": number, **_operator(node), "dtype": str(node.dtype), "shape": list(node.shape)}
        | {"stage": stages.get(node, [None])[0], "stages": stages.get(node, [])}
        | {"stored": bool(partition and node in partition.cuts)}
        for node, number in numbers.items()
    ]
    edges = [
        {"from": numbers[operand], "to": number, "operand": position}
        for node, number in numbers.items()
        for position, operand in enumerate(node.operands)
    ]
    return {"nodes": nodes, "edges": edges, "results": [numbers[n] for n in graph.outputs]}


def _operator(node: Node) -> Json:
    match node.operator:
        case Input(position):
            return {"op": "input", "argument": position}
        case Constant(value):
            return {"op": "constant", "value": str(value)}
        case Map(function):
            return {"op": function}
        case Reduce(function, axes):
            return {"op": _REDUCTIONS.get(function, function), "axes": list(axes)}
        case Scan(function, axis):
            return {"op": f"cum{_REDUCTIONS.get(function, function)}", "axes": [axis]}
    return {"op": type(node.operator).__name__.lower()}


def _stages_of_nodes(partition: Partition) -> dict[Node, list[int]]:
    held = dict(zip(partition.results, partition.graph.outputs, strict=True)) | partition.scratch
    found: dict[Node, list[int]] = {}
    for number, (stage, buffers) in enumerate(partition.stages):
        written = (buffers[store.tensor] for store in stage.stores)
        roots = [held[buffer] for buffer in written if buffer in held]
        inside = walk([operand for root in roots for operand in root.operands], stop=partition.cuts)
        for node in dict.fromkeys([*roots, *(n for n in inside if n not in partition.cuts)]):
            if not isinstance(node.operator, Input):
                found.setdefault(node, []).append(number)
    return found


def candidate_figures(candidate: Candidate, scheduler: AnyScheduler) -> Json:
    timed, busy = candidate.profile, candidate.profile.busy_us
    used = backend_of(scheduler.target).occupancy(candidate.assembly.kernel.body)
    return {
        "time_us": timed.time_us,
        "busiest_engine": max(busy, key=busy.__getitem__),
        "engines": {n: {"busy_us": us, "share": us / timed.time_us} for n, us in busy.items()},
        "memory": {name: peak for name, peak in used.items() if peak},
        "workspace_bytes": candidate.fusion.partition.workspace_bytes,
        "instructions": timed.instructions,
        "rewrites": candidate.derivation,
        "stages": list(map(scheduler.describe, candidate.schedules)),
    }


def on_chip_figure(body: Body, target: Target) -> Json:
    peaks = backend_of(target).occupancy(body)
    return {
        name: {"peak_bytes": peaks[name], "capacity_bytes": m.bytes, "partitions": m.partitions}
        for name, m in target.memories.items()
        if name in peaks
    }


def roofline(candidate: Candidate, target: Target, peaks: Peaks | None) -> Json:
    graph, rates = candidate.fusion.variant.graph, target.peak_multiply_adds_per_ns
    moved = backend_of(target).bytes_moved(candidate.assembly.kernel.body)
    if moved is None:  # each tensor once, since what the caches keep is not known
        moved = traffic_bytes(graph) + 2 * candidate.fusion.partition.workspace_bytes
    bandwidth = peaks.bandwidth(traffic_bytes(graph)) if peaks else target.peak_bytes_per_ns
    if peaks:
        rates = {
            d: rate / target.peak_for(DType.F32) * peaks.multiply_adds for d, rate in rates.items()
        }
    others = (n for n in graph.nodes if isinstance(n.operator, Map | Reduce | Scan))
    return {
        "matrix_flops": 2 * sum(node.multiply_adds for node in graph.nodes),
        "other_flops": sum(node.operands[0].type.size for node in others),
        "bytes_moved": round(moved),
        "dtype": str(graph.storage),
        "peak_flops_per_us": {str(dtype): 2e3 * rate for dtype, rate in rates.items()},
        "peak_bytes_per_us": 1e3 * bandwidth,
    }


def peaks_for(variants: Sequence[Graph], partitioner: Partitioner, time_us: float) -> Peaks | None:
    """A kernel that beats its floor shows that the peaks were measured at a slow moment."""
    backend = backend_of(partitioner.target)
    if (peaks := backend.measured_peaks()) and time_us < _floor_us(variants, partitioner, peaks):
        return backend.measured_peaks(again=True)
    return peaks


def floor_entries(variants: Sequence[Graph], partitioner: Partitioner, peaks: Peaks | None) -> Json:
    """A measured time's floor is from measured peaks, and not the nominal ones of the search."""
    nominal = floor_us(variants, partitioner)
    if partitioner.target.timing != "measured":
        return {"floor_us": nominal}
    return {
        "floor_us": _floor_us(variants, partitioner, peaks) if peaks else nominal,
        "floor": {"basis": "measured peaks" if peaks else "assumed peaks", "nominal_us": nominal},
    }


def _floor_us(variants: Sequence[Graph], partitioner: Partitioner, peaks: Peaks) -> float:
    """It has no launch, since a kernel is timed from inside."""
    rate = partitioner.target.peak_multiply_adds_per_ns[DType.F32]
    multiply_adds = least_product_ns(variants, partitioner) * rate
    moved = min(map(traffic_bytes, variants))
    return _MARGIN * max(multiply_adds / peaks.multiply_adds, moved / peaks.bandwidth(moved)) / 1e3
