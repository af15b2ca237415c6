"""A model's report: its kernels, what is left to the host, and what the plan needs in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.instances import kernel_at
from tilewright.hardware.target import Target
from tilewright.program.frontends.onnx.opaque import Host
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.model import Model
from tilewright.program.ir.operators import Contract, Map, Reduce, Scan, TensorType
from tilewright.program.ir.ranges import Sizes
from tilewright.program.json_graph import Json
from tilewright.synthesis.driver.budgeting import ModelSearch
from tilewright.synthesis.driver.compile import KERNELS, REPORT_VERSION
from tilewright.synthesis.fusion.partition import Partitioner
from tilewright.synthesis.plans.assembly import origin
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.plan import Alias, Plan, size_in_bytes
from tilewright.synthesis.plans.regions import Region
from tilewright.synthesis.results import sweep
from tilewright.synthesis.results.headline import NO_KERNEL, Headline
from tilewright.synthesis.results.measured import OF_A_KERNEL

_TIMES = "time_us", "baseline_us", "floor_us"


def model_report(model: Model, plan: Plan, search: ModelSearch, names: Mapping[str, str]) -> Json:
    """`names` are the kernels', by a region's key."""
    target, kernels = search.pool.target, _kernels(search, names)
    hosted = [region for region in search.regions if region.host_reason is not None]
    launched = [region for region in search.regions if region.host_reason is None]
    inside, outside = (sum(map(_arithmetic, regions)) for regions in (launched, hosted))
    failed = [kernel["name"] for kernel in kernels if not kernel["float_gate"]["passed"]]
    stop = search.record.stop if search.policy.strategy == "profile" else "heuristic"
    return {
        "version": REPORT_VERSION,
        "function": plan.name,
        "cached": search.cached and bool(kernels),
        "verdict": "proved" if kernels else NO_KERNEL,
        "target": target.name,
        "timing": target.timing,
        **backend_of(target).provenance(),
        **{figure: _total(kernels, figure) for figure in _TIMES},
        "kernels_us": _total(kernels, "time_us"),
        **_floor_entry(search),
        "covered": inside / (inside + outside) if outside else float(bool(kernels)),
        "kernels": kernels,
        "host_ops": [_host_op(region, model) for region in hosted],
        "split": [
            {"nodes": _origins(region.members, model), "reason": reason}
            for region, reason in search.split
        ],
        "plan": _figures(plan, len(launched)),
        "float_gate": {"passed": not failed, "failed": failed},
        "preconditions": sorted({text for k in kernels for text in k["preconditions"]}),
        "search": {"seconds": round(search.search_seconds, 3), "stop": stop}
        | search.totals()
        | _troubles(search),
    }


def _troubles(search: ModelSearch) -> Json:
    bugs = {bug for result in search.results for bug in result.report["search"].get("bugs", ())}
    busy = any(result.report["search"].get("busy") for result in search.kernels.values())
    return {"bugs": sorted(bugs)} | ({"busy": busy} if search.is_measured else {})


def with_call(report: Json, call: Json) -> Json:
    """The plan's time becomes that of the call, and the baseline's that of the same call with each
    kernel's baseline in its place. That is never run, so it is an estimate."""
    if "error" in call:
        return report | {"call": call}
    baseline, kernels = report["baseline_us"], report["kernels_us"]
    if baseline is not None:
        # Kernels gain no more in a call than they did alone, nor more than their part of it allows.
        part = min(call["time_us"] - call["host_us"], kernels)
        baseline = call["time_us"] + part * (baseline / kernels - 1)
    shown = {name: value for name, value in call.items() if name != "across"}
    return report | {"time_us": call["time_us"], "baseline_us": baseline, "call": shown}


def across_the_range(search: ModelSearch, plan: Plan, points: Sequence[Sizes], call: Json) -> Json:
    """The report's `sizes`. A simulated time is that of all launches, as at the usual sizes."""
    from tilewright.synthesis.results.figures import floor_entries  # it loads the search

    backend, partitioner = backend_of(search.pool.target), Partitioner(search.pool.target)
    winners = [(search.kernels[key].winner, count) for key, count in search.counts.items()]
    peaks = backend.measured_peaks()

    def simulated(sizes: Sizes) -> float:
        return sum(n * (backend.simulated_us(kernel_at(w.kernel, sizes)) or 0) for w, n in winners)

    def floor(sizes: Sizes) -> float:
        each = (floor_entries([w.variant.at(sizes)[0]], partitioner, peaks) for w, _ in winners)
        return float(sum(n * one["floor_us"] for one, (_, n) in zip(each, winners, strict=True)))

    times = call.get("across", []) if search.is_measured else map(simulated, points)
    return sweep.sizes_entry(plan.dims, zip(points, times, map(floor, points), strict=False))


def _total(kernels: Sequence[Json], figure: str) -> float | None:
    """Over all launches. There is none if any kernel lacks the figure."""
    if not kernels or any(kernel[figure] is None for kernel in kernels):
        return None
    return float(sum(kernel[figure] * kernel["count"] for kernel in kernels))


def _floor_entry(search: ModelSearch) -> Json:
    bases = {Headline.of(search.kernels[key].report).floor_basis for key in search.counts}
    basis = " and ".join(sorted(filter(None, bases)))
    return {"floor": {"basis": basis}} if basis else {}


def file_of_kernel(name: str, target: Target) -> str:
    return f"{KERNELS}/{name}{backend_of(target).source_suffix}"


def _kernels(search: ModelSearch, names: Mapping[str, str]) -> list[Json]:
    counts, entries = search.counts, []
    for key, name in names.items():
        report, kernel = search.kernels[key].report, search.kernels[key].winner.kernel
        line, file = Headline.of(report), file_of_kernel(name, search.pool.target)
        entry: Json = {"name": name, "file": file, "count": counts[key]}
        entry |= {figure: getattr(line, figure) for figure in _TIMES}
        entry["inputs"] = [_type(TensorType(b.dtype, b.shape)) for b in kernel.arguments]
        entry["outputs"] = [_type(TensorType(b.dtype, b.shape)) for b in kernel.results]
        entry["searched"] = key in search.record.budgets
        entry |= {fact: report[fact] for fact in OF_A_KERNEL if "simulated" in report}
        facts = "busiest_engine", "rewrites", "proof", "float_gate", "preconditions"
        entries.append(entry | {fact: report[fact] for fact in facts})
    return entries


def _type(tensor: TensorType) -> Json:
    return {"dtype": tensor.dtype.value, "shape": list(tensor.shape)}


def _host_op(region: Region, model: Model) -> Json:
    (node,) = region.members
    name, kind = origin(node, model)
    facts = {"name": name, "op": kind, "reason": region.host_reason}
    return facts | _type(node.type) | {"operations": _arithmetic(region)}


def _origins(nodes: Iterable[Node], model: Model) -> list[str]:
    return list(dict.fromkeys(str(origin(node, model)) for node in nodes))


def _figures(plan: Plan, launches: int) -> Json:
    buffers = allocate(plan)
    return {
        "steps": len(plan.steps),
        "launches": launches,
        "copies_removed": sum(isinstance(step, Alias) for step in plan.steps),
        "buffers": len(buffers.sizes),
        "buffers_reused": buffers.reuses,
        "peak_bytes": buffers.peak,
        "intermediate_bytes": buffers.unshared,
        "weight_bytes": sum(size_in_bytes(plan.tensors[tensor]) for tensor in plan.weights),
    }


def _arithmetic(region: Region) -> int:
    return sum(map(_operations, region.graph.nodes))


def _operations(node: Node) -> int:
    """Moving an element is no arithmetic."""
    match node.operator:
        case Contract():
            return 2 * node.multiply_adds
        case Map() | Reduce() | Scan():
            return node.operands[0].type.size
        case Host():
            return _guess(node)
    return 0


def _guess(node: Node) -> int:
    """An opaque operator does not say what it costs. If it has two unlike matrices that are neither
    indices nor masks, it is charged for their product along their longest common axis."""
    touched = max(tensor.type.size for tensor in (node, *node.operands))
    data = (o.type for o in node.operands if o.dtype not in (DType.I64, DType.BOOL))
    matrices = sorted((t for t in data if len(t.shape) > 1), key=lambda t: -t.size)
    if len(matrices) < 2 or matrices[0].shape == matrices[1].shape:
        return touched
    first, second = matrices[:2]
    common = max(({*first.shape} & {*second.shape}) - {1}, default=second.size)
    return max(touched, 2 * first.size * second.size // common)
