"""The result of a search, free of any caller's names, and its stored form. Loads no solver."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.ir.serialize import dump_kernel, load_kernel
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, Program
from tilewright.program.ir.operators import Cast
from tilewright.program.json_graph import dump_program, load_program
from tilewright.program.limits import Limits
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.rewrites.step import RewriteStep
from tilewright.synthesis.schedulers.trace import ScheduleTrace

VERSION = 2
INHERITED = "inherited"  # the `stop` of a winner that another version of the optimizer chose
NO_LIMITS = Limits(*[2**62] * len(fields(Limits)))  # the program was admitted when it was read

Json = dict[str, Any]


@dataclass(frozen=True)
class Construction:
    """How a kernel came from its program: all that is needed to adapt it, or prove it again."""

    steps: tuple[RewriteStep, ...]
    cuts: tuple[Node, ...]
    merged: bool
    traces: tuple[ScheduleTrace, ...]
    holds: Mapping[str, Node]  # what each scratch buffer is meant to hold
    small: tuple[ScheduleTrace, ...] = ()  # of the kernel's body for small calls


@dataclass(frozen=True, eq=False)
class Preparation:
    """The source, after these steps, is `rest` applied to its other arguments and then to the
    results of `winner`, which takes the weights."""

    weights: tuple[int, ...]  # positions among the source's arguments
    steps: tuple[RewriteStep, ...]
    rest: Graph
    winner: Winner
    hints: Json = field(default_factory=dict)  # for the proofs of the steps


@dataclass(frozen=True, eq=False)
class Rival:
    """A ranked candidate. Its `origin` is decoded only if a device finds it the fastest."""

    kernel: Kernel
    origin: Json | None = None

    @staticmethod
    def of(kernel: Kernel, variant: Graph, construction: Construction | None) -> Rival:
        making = _dump_construction(construction, variant) if construction else None
        return Rival(kernel, making and {"variant": _dump_graph(variant), "making": making})

    def in_place_of(self, winner: Winner) -> Winner | None:
        """A claim, of which nothing is proved yet."""
        if self.origin is None:
            return None
        variant = _load_graph(self.origin["variant"], NO_LIMITS)
        making = _load_construction(self.origin["making"], NO_LIMITS)
        return replace(winner, kernel=self.kernel, variant=variant, construction=making, hints={})


@dataclass(frozen=True, eq=False)
class Winner:
    kernel: Kernel
    variant: Graph  # what the kernel computes: the source, or the rest of it, after its rewrites
    report: Json
    proofs: dict[str, str]  # by file name
    trace: str
    source: Graph
    policy: Policy  # without the names of arguments
    construction: Construction | None = None
    rivals: tuple[Rival, ...] = ()  # the ranked candidates after the first
    preparation: Preparation | None = None
    hints: Json = field(default_factory=dict)  # so that its proofs need no search; 0.1.0 has none

    @property
    def weights(self) -> tuple[int, ...]:
        return self.preparation.weights if self.preparation else ()

    @property
    def ranked(self) -> tuple[Kernel, ...]:
        return self.kernel, *(rival.kernel for rival in self.rivals)

    def to_json(self) -> str:
        return json.dumps(dump_winner(self))

    @staticmethod
    def from_json(text: str, limits: Limits = NO_LIMITS) -> Winner:
        return load_winner(json.loads(text), limits)


def kernel_id(kernel: Kernel) -> str:
    return hashlib.sha256(json.dumps(dump_kernel(kernel), sort_keys=True).encode()).hexdigest()[:16]


def dump_winner(winner: Winner) -> Json:
    data: Json = {
        "version": VERSION,
        "kernel": dump_kernel(winner.kernel),
        "variant": _dump_graph(winner.variant),
        "report": winner.report,
        "proofs": winner.proofs,
        "trace": winner.trace,
        "source": _dump_graph(winner.source),
        "policy": winner.policy.to_json(),
        "rivals": [dump_kernel(one.kernel) | {"origin": one.origin} for one in winner.rivals],
        "hints": winner.hints,
    }
    if construction := winner.construction:
        data["making"] = _dump_construction(construction, winner.variant)
    if preparation := winner.preparation:
        data["preparation"] = {
            "weights": preparation.weights,
            "steps": [_dump_step(step, winner.source.inputs) for step in preparation.steps],
            "rest": _dump_graph(preparation.rest),
            "winner": dump_winner(preparation.winner),
            "hints": preparation.hints,
        }
    return data


def load_winner(data: Json, limits: Limits = NO_LIMITS) -> Winner:
    if data["version"] != VERSION:
        raise ValueError(f"cannot read a winner of format version {data['version']}")
    construction, preparation = data.get("making"), data.get("preparation")
    return Winner(
        load_kernel(data["kernel"]),
        _load_graph(data["variant"], limits),
        data["report"],
        data["proofs"],
        data["trace"],
        _load_graph(data["source"], limits),
        Policy.of(data["policy"]),
        _load_construction(construction, limits) if construction else None,
        tuple(Rival(load_kernel(one), one.get("origin")) for one in data["rivals"]),
        _load_preparation(preparation, limits) if preparation else None,
        data.get("hints", {}),
    )


def _dump_construction(construction: Construction, variant: Graph) -> Json:
    small = [asdict(trace) for trace in construction.small]
    return {
        "steps": [_dump_step(step, variant.inputs) for step in construction.steps],
        "cuts": _dump_nodes(construction.cuts, variant.inputs),
        "merged": construction.merged,
        "recipes": [asdict(trace) for trace in construction.traces],
        "scratch": list(construction.holds),
        "holds": _dump_nodes(construction.holds.values(), variant.inputs),
        **({"small": small} if small else {}),
    }


def _load_trace(data: Json) -> ScheduleTrace:
    return ScheduleTrace(
        tuple(data["outlines"]),
        tuple(map(tuple, data["choices"])),
        data["narrow"],
        data["blocks"],
        tuple(data["whole"]),
        tuple(data["order"]),
        data["online"],
        data.get("run", 1),
    )


def _load_construction(data: Json, limits: Limits) -> Construction:
    traces, small = (tuple(map(_load_trace, data.get(key, ()))) for key in ("recipes", "small"))
    steps = tuple(_load_step(step, limits) for step in data["steps"])
    holds = dict(zip(data["scratch"], _load_nodes(data["holds"], limits), strict=True))
    cuts = _load_nodes(data["cuts"], limits)
    return Construction(steps, cuts, data["merged"], traces, holds, small)


def _load_preparation(data: Json, limits: Limits) -> Preparation:
    steps = tuple(_load_step(step, limits) for step in data["steps"])
    rest, winner = _load_graph(data["rest"], limits), load_winner(data["winner"], limits)
    return Preparation(tuple(data["weights"]), steps, rest, winner, data.get("hints", {}))


def _dump_step(step: RewriteStep, inputs: tuple[Node, ...]) -> Json:
    nodes = _dump_nodes([step.before, step.after, *step.leaves], inputs)
    return {"description": step.description, "nodes": nodes}


def _load_step(data: Json, limits: Limits) -> RewriteStep:
    before, after, *leaves = _load_nodes(data["nodes"], limits)
    return RewriteStep(str(data["description"]), before, after, tuple(leaves))


def _dump_nodes(nodes: Iterable[Node], inputs: tuple[Node, ...]) -> Json | None:
    """As the results of a graph. Those need a stored dtype, so each is wrapped in a cast."""
    wrapped = tuple(Node(Cast(DType.F32), (node,)) for node in nodes)
    return _dump_graph(Graph(inputs, wrapped)) if wrapped else None


def _load_nodes(data: Json | None, limits: Limits) -> tuple[Node, ...]:
    casts = load_program(data, limits=limits, whole=False).graph.outputs if data else ()
    return tuple(cast.operands[0] for cast in casts)


def _dump_graph(graph: Graph) -> Json:
    arguments = tuple(f"in{position}" for position in range(len(graph.inputs)))
    return dump_program(Program("variant", arguments, graph, len(graph.outputs) > 1))


def _load_graph(data: Json, limits: Limits) -> Graph:
    return load_program(data, limits=limits).graph
