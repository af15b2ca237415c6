"""Describes reports for the OpenAPI document. docs/reference/reports.md says the same in prose.

A field that an earlier release left out is optional, since its runs are still served."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Timing = Literal["simulated", "estimated", "measured"]
Microseconds = Annotated[float, Field(ge=0)]


def _about(description: str, **more: Any) -> Any:
    return Field(description=description, **more)


def _perhaps(description: str) -> Any:
    return Field(None, description=description)


class _Open(BaseModel):
    """A later release, or another back end, may add keys."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class TensorType(_Open):
    dtype: str
    shape: list[int] = _about("At the usual values of any run-time sizes.")


class GraphNode(TensorType):
    id: int
    op: str
    argument: int | None = _perhaps("An input's position.")
    name: str | None = _perhaps("An input's name.")
    value: str | None = _perhaps("A constant's exact value.")
    axes: list[int] | None = _perhaps("Of a reduction or a scan.")
    stage: int | None = _about("The first of `stages`.")
    stages: list[int] = _about("Those that compute it.")
    stored: bool = _about("Whether it goes to main memory.")


class GraphEdge(_Open):
    source: int = Field(alias="from")
    to: int
    operand: int = _about("Its position among the operands of `to`.")


class GraphFigure(_Open):
    nodes: list[GraphNode] = _about("Operands come first.")
    edges: list[GraphEdge]
    results: list[int]


class GraphFigures(_Open):
    """The program before and after rewriting, and the work on const arguments."""

    before: GraphFigure
    after: GraphFigure
    prepare: GraphFigure | None = None


class ProgramTexts(_Open):
    """The same graphs, as NumPy-like text."""

    before: str
    after: str
    prepare: str | None = None


class Machine(_Open):
    """What a `cpu` kernel was made for."""

    model: str | None = None
    isa: str | None = None
    lanes: int | None = None
    threads: int | None = None
    compiler: str | None = None


class Gpu(_Open):
    """What a Triton kernel was made for."""

    model: str | None = _about("The card that timed it, or null if its times are estimated.")
    capability: int = _about("The compute capability, as in 90 for 9.0.")
    compiler: str


class EngineUse(_Open):
    busy_us: Microseconds
    share: float = _about("Of the kernel's time.")


class OnChipUse(_Open):
    """Of one partition of a memory."""

    peak_bytes: int
    capacity_bytes: int
    partitions: int


class Stage(_Open):
    """One loop nest."""

    axes: dict[str, int] = _about("The extent of each axis.")
    blocks: dict[str, int] = _about("The block size of each axis.")
    order: list[str] = _about("Its loops, the outermost first.")
    instructions: list[str]


class RewriteStep(_Open):
    description: str
    before: str
    after: str
    proofs: list[str] = _about("Files of queries. A step without any is true as written.")
    laws: list[str] | None = None
    preconditions: list[str] | None = None


class Roofline(_Open):
    matrix_flops: float = _about("Twice the multiply-adds.")
    other_flops: float = _about("One for each element of other operations.")
    bytes_moved: float = _about("To and from main memory.")
    dtype: str
    peak_flops_per_us: dict[str, float] = _about("By dtype.")
    peak_bytes_per_us: float


class ProofCounts(_Open):
    rewrites: int
    instructions: int
    kernel: int = _about("Queries about the kernel.")
    queries: int = _about("All queries.")
    chosen: list[str] | None = _perhaps("The instructions that were proved.")
    kernel_laws: list[str] | None = None


class KernelGate(_Open):
    """The test in floats, on hard inputs."""

    passed: bool
    trials: int
    bound: Literal["element", "tile"] | None = _perhaps("What the error bound holds for.")


class PlanGate(_Open):
    passed: bool
    failed: list[str] = _about("The names of the kernels that failed it.")


class Baseline(_Open):
    """The kernel with one loop nest for each operator of the source."""

    tuning: Literal["full", "cut short", "none"]
    stages: int | None = _about("Null if it was not built.")


class Floor(_Open):
    basis: str = _about("The peaks that `floor_us` is estimated from.")
    nominal_us: Microseconds | None = None


class SimulatedTimes(_Open):
    """What the simulator gave, for a kernel that a device has since timed."""

    time_us: Microseconds
    baseline_us: Microseconds | None


class Preparation(_Open):
    """The kernel that runs once, on the const arguments."""

    arguments: list[str]
    results: list[str]
    time_us: Microseconds
    floor_us: Microseconds
    workspace_bytes: int
    rewrites: list[str]
    float_gate: KernelGate
    preconditions: list[str]


class Algorithm(_Open):
    """One for a convolution."""

    name: str
    time_us: Microseconds | None
    workspace_bytes: int | None
    chosen: bool
    dropped: str | None = _about("Why it has no kernel.")


class _KernelFigures(_Open):
    time_us: Microseconds
    busiest_engine: str
    engines: dict[str, EngineUse]
    memory: dict[str, int] = _about("Peak bytes in one partition of each memory.")
    workspace_bytes: int = _about("Scratch in main memory.")
    instructions: int
    rewrites: list[str] = _about("The steps from the source, in words.")
    stages: list[Stage]


class Candidate(_KernelFigures):
    """A proved kernel."""

    rank: int = _about("From 1, which is the winner.")
    file: str
    baseline: bool
    gated: bool = _about("Whether it was put through the float gate.")
    timing: Timing | None = _perhaps("Of `time_us`, if a device has timed the winner.")
    simulated_us: Microseconds | None = _perhaps("Likewise, the simulator's time.")
    sdk: str | None = _perhaps("What compiled it for the device.")


class SearchPhase(_Open):
    name: str
    start: float
    seconds: float


class Improvement(_Open):
    seconds: float = _about("When it was found.")
    time_us: Microseconds


class FunnelStage(_Open):
    stage: str
    count: int


class AdaptedFrom(_Open):
    inputs: list[TensorType]
    time_us: Microseconds


class PlanSearch(_Open):
    """Of a cached result, the original search."""

    seconds: float
    stop: Literal["exhausted", "budget", "heuristic", "adapted", "inherited"]
    enumerated: int = _about("Schedules.")
    proved: int
    profiled: int
    bugs: list[str] | None = _perhaps("Unexpected exceptions, each of which cost a candidate.")
    busy: bool | None = _perhaps("Whether other work took the machine while it was measured.")


class ProgramSearch(PlanSearch):
    """Of a cached result, the original search."""

    variants: int = _about("Rewritten programs.")
    measured: int | None = _perhaps("Kernels that were benchmarked.")
    funnel: list[FunnelStage]
    dropped: dict[str, int] = _about("Candidates, by reason.")
    history: list[Improvement]
    phases: list[SearchPhase]
    adapted_from: AdaptedFrom | None


class SizeRange(_Open):
    low: int
    usual: int
    high: int


class SizePoint(_Open):
    sizes: dict[str, int]
    time_us: Microseconds
    floor_us: Microseconds | None


class RunTimeSizes(_Open):
    """All other figures of the report are for the usual sizes."""

    dims: dict[str, SizeRange]
    points: list[SizePoint]
    small_elements: int | None = _perhaps("The most results of a call that runs a second body.")


class _Times(_Open):
    baseline_us: Microseconds | None = _about("With one loop nest for each operator.")
    floor_us: Microseconds | None = _about("A lower bound.")
    baseline_timing: Timing | None = _perhaps("Of `baseline_us`, if a device timed the kernel.")
    simulated: SimulatedTimes | None = None
    preconditions: list[str] = _about("What is assumed about the inputs' values.")


class _Report(_Times):
    version: Literal[1]
    function: str
    target: str
    cached: bool = _about("Whether the cache answered.")
    timing: Timing = _about("How `time_us` was obtained.")
    floor_timing: Timing | None = _perhaps("Of `floor_us`, if a device timed the kernel.")
    detail_timing: Timing | None = _perhaps("Likewise, of all times that have no other label.")
    floor: Floor | None = None
    machine: Machine | None = None
    gpu: Gpu | None = None
    sizes: RunTimeSizes | None = None


class ProgramReport(_KernelFigures, _Report):
    """Of a run whose `kind` is `program`."""

    verdict: Literal["proved"]
    policy: dict[str, Any] = _about("As in a request.")
    baseline: Baseline
    on_chip: dict[str, OnChipUse]
    roofline: Roofline
    program: ProgramTexts
    graph: GraphFigures
    derivation: list[RewriteStep]
    proof: ProofCounts
    laws: dict[str, str] | None = _perhaps("The statement of each law that a proof uses.")
    float_gate: KernelGate
    prepare: Preparation | None = None
    algorithms: list[Algorithm] | None = _perhaps("The chosen one first.")
    candidates: list[Candidate] = _about("The fastest first.")
    search: ProgramSearch


class PlanKernel(_Times):
    """Its times are for one launch."""

    name: str
    file: str
    count: int = _about("Its launches.")
    time_us: Microseconds
    timing: Timing | None = _perhaps("Of `time_us`, if a device has timed any of the kernels.")
    inputs: list[TensorType]
    outputs: list[TensorType]
    searched: bool = _about("Whether it had a full search.")
    busiest_engine: str
    rewrites: list[str]
    proof: ProofCounts
    float_gate: KernelGate


class HostStep(TensorType):
    name: str
    op: str
    reason: str = _about("Why no kernel does it.")
    operations: float


class SplitRegion(_Open):
    nodes: list[str]
    reason: str = _about("Why it got no single kernel.")


class PlanFigures(_Open):
    steps: int
    launches: int
    copies_removed: int
    buffers: int
    buffers_reused: int
    peak_bytes: int = _about("Without inputs and weights.")
    intermediate_bytes: int = _about("The same, if no buffer were reused.")
    weight_bytes: int


class WholeCall(_Open):
    """The median of warm calls on made-up inputs, or else an `error`."""

    time_us: Microseconds | None = None
    host_us: Microseconds | None = None
    runs: int | None = None
    busy: bool | None = None
    error: str | None = None


class ModelReport(_Report):
    """Of a run whose `kind` is `model`."""

    verdict: Literal["proved", "no_kernel"]
    time_us: Microseconds | None = _about("That of `call` if it has one, else `kernels_us`.")
    kernels_us: Microseconds | None = _perhaps("The sum over the launches.")
    call: WholeCall | None = None
    covered: float = _about("The share of arithmetic in proved kernels.", ge=0, le=1)
    kernels: list[PlanKernel]
    host_ops: list[HostStep]
    split: list[SplitRegion]
    plan: PlanFigures
    float_gate: PlanGate
    search: PlanSearch
