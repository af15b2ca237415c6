"""Prints a plan's memory and its launches as C."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tilewright.hardware.cpu.codegen.emit import workspace_bytes
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.program.ir.sizes import Size
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.loading import LoadedPlan
from tilewright.synthesis.plans.plan import Launch, Plan

_GIVEN = "const int64_t *sizes, const void *const *inputs, void *const *outputs"
_HELPERS = """\
static inline int64_t tw_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0); }

static inline int64_t tw_most(int64_t a, int64_t b) { return a > b ? a : b; }

/* Large buffers start at different places in their pages, and so in the caches. */
static inline size_t tw_room(int64_t n) {
    return n < 4096 ? (n + 63) / 64 * 64 : (n + 4095) / 4096 * 4096 + 1088;
}
"""


class Steps:
    """`weights` has the offset of each in their file, and `kernels` the C name of each."""

    def __init__(
        self,
        plan: Plan,
        loaded: LoadedPlan,
        target: CpuTarget,
        weights: Mapping[int, int],
        kernels: Mapping[str, str],
    ) -> None:
        self._plan, self._loaded, self._weights, self._kernels = plan, loaded, weights, kernels
        self._buffers = allocate(plan)
        self._needs: list[list[str]] = [[] for _ in self._buffers.sizes]  # what each must hold
        for tensor, buffer in self._buffers.of.items():
            if loaded.root(tensor) not in loaded.held:
                self._needs[buffer].append(self._bytes(tensor))
        # A result that is copied into an argument's memory may be needed by another such copy.
        self._first_staged = len(self._needs)
        self._needs += [[self._bytes(tensor)] for tensor, _ in loaded.copies if plan.inplace]
        versions = (version for name in kernels for version in plan.kernels[name].versions)
        self._needs.append([self._told(workspace_bytes(v, target)) for v in versions])

    @property
    def buffers(self) -> int:
        return len(self._needs)

    @property
    def text(self) -> str:
        memory = "char *weights, char *memory, const size_t *starts, int threads"
        functions = {
            f"static const char *tw_lay_out({_GIVEN}, size_t *starts)": self._laying_out(),
            f"static int tw_steps({_GIVEN},\n    {memory})": self._running(),
        }
        kernels = (
            f"int {k}(void *const *, void *, int, double *);" for k in self._kernels.values()
        )
        bodies = (
            "\n    ".join([f"{head} {{", *lines]) + "\n}\n" for head, lines in functions.items()
        )
        return "\n".join([*kernels, "", _HELPERS, *bodies])

    def _laying_out(self) -> Iterator[str]:
        for at, dim in enumerate(self._plan.dims):
            outside = f"sizes[{at}] < {dim.low} || sizes[{at}] > {dim.high}"
            yield f'if ({outside}) return "size {at} is not within {dim.low} to {dim.high}";'
        for result, old in self._plan.inplace:
            differs = f"outputs[{result}] != inputs[{old}]"
            yield f'if ({differs}) return "output {result} must be input {old}";'
        yield "starts[0] = 0;"
        for at, needs in enumerate(self._needs):
            most, *others = dict.fromkeys(needs or ["0"])
            for other in others:
                most = f"tw_most({most}, {other})"
            yield f"starts[{at + 1}] = starts[{at}] + tw_room({most});"
        yield "return NULL;"

    def _running(self) -> Iterator[str]:
        yield f"char *workspace = memory + starts[{self.buffers - 1}];"
        for step in (step for step in self._plan.steps if isinstance(step, Launch)):
            dims = self._plan.kernels[step.kernel].dims
            words = [*map(self._place, (*step.reads, *step.writes))]
            words += [f"(void *)(intptr_t)({self._told(Size.of(dim))})" for dim in dims]
            call = f"{self._kernels[step.kernel]}((void *[]){{{', '.join(words)}}}"
            yield f"if ({call}, workspace, threads, NULL)) return 1;"
        sources = [self._place(tensor) for tensor, _ in self._loaded.copies]
        for at, (tensor, _) in enumerate(self._loaded.copies if self._plan.inplace else ()):
            staged = f"memory + starts[{self._first_staged + at}]"
            yield f"memcpy({staged}, {sources[at]}, {self._bytes(tensor)});"
            sources[at] = staged
        for source, (tensor, position) in zip(sources, self._loaded.copies, strict=True):
            yield f"memcpy({self._callers(position)}, {source}, {self._bytes(tensor)});"
        yield "return 0;"

    def _place(self, tensor: int) -> str:
        if (root := self._loaded.root(tensor)) in self._loaded.held:
            return self._callers(self._loaded.held[root])
        if root in self._weights:
            return f"weights + {self._weights[root]}"
        return f"memory + starts[{self._buffers.of[root]}]"

    def _callers(self, position: int) -> str:
        count = len(self._plan.inputs)
        return f"(void *)inputs[{position}]" if position < count else f"outputs[{position - count}]"

    def _bytes(self, tensor: int) -> str:
        return self._spelt(self._plan.tensors[tensor].bytes)

    def _spelt(self, size: int) -> str:
        if not isinstance(size, Size):
            return str(size)
        return size.spelt(lambda dim: f"sizes[{self._plan.dims.index(dim)}]", "tw_quotient({}, {})")

    def _told(self, size: int) -> str:
        """A size of a kernel, whose own ranges may be wider than the plan's."""
        if not isinstance(size, Size):
            return str(size)
        own = self._plan.sizes or {dim.name: Size.of(dim) for dim in self._plan.dims}
        return size.spelt(lambda dim: f"({self._spelt(own[dim.name])})", "tw_quotient({}, {})")
