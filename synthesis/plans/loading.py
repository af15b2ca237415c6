"""A plan with its kernels loaded, and all but the caller's arrays laid out beforehand."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from tilewright.hardware.allocation import ALIGNMENT, address, aligned, array_at, skewed
from tilewright.hardware.backend import backend_of
from tilewright.hardware.executable import Addressed, Launcher
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import Array, packed
from tilewright.program.ir.ranges import Sizes, resolved
from tilewright.synthesis.plans.buffers import Buffers, allocate
from tilewright.synthesis.plans.host import Hosting
from tilewright.synthesis.plans.packing import PackedWeights
from tilewright.synthesis.plans.plan import Alias, Launch, OnHost, Plan, size_in_bytes

_BYTE = np.dtype(np.uint8)
_Held = Sequence[Array]  # a call's inputs, then its results
_Getter = Callable[[_Held], Array]


_FIXED: Sizes = MappingProxyType({})
_MOST_LAYOUTS = 64  # that a frame remembers


@dataclass
class _Layout:
    """What a call of one set of sizes does in a frame's memory."""

    types: list[tuple[tuple[int, ...], np.dtype[Any]]]  # of its inputs and results
    actions: list[Launcher]
    direct: Addressed | None = None  # if one native launcher does it all


@dataclass
class _Frame:
    """The memory of one call at a time. It grows to what the largest call so far has needed."""

    memory: Array = field(default_factory=lambda: aligned((0,), _BYTE))
    layouts: dict[tuple[int, ...], _Layout] = field(default_factory=dict)
    roomy: tuple[list[int], Addressed] | None = None  # what it has room for, and the launches


class LoadedPlan:
    """Each concurrent call has a frame of its own, which later calls use again."""

    def __init__(self, plan: Plan, target: Target, hosting: Hosting) -> None:
        self._plan, self._hosting = plan, hosting
        self._executable, self._strays = backend_of(target).load(plan.kernels), set[str]()
        self._roots: dict[int, int] = {}  # whose memory an alias, or an update in place, has
        for step in plan.steps:
            self._roots |= {new: self.root(old) for new, old in plan.shared(step).items()}
        self._packs = backend_of(target).packs_nibbles
        self.held, self.copies = self._callers_tensors(allocate(plan))
        self.constants = self._set_up()
        self._tensor_bytes = [*{*map(size_in_bytes, plan.tensors)}]
        self._launched = {step.kernel for step in plan.steps if isinstance(step, Launch)}
        self._frames: list[_Frame] = []

    def __call__(
        self, inputs: Sequence[Array], results: Sequence[Array], sizes: Sizes = _FIXED
    ) -> list[str]:
        """All are dense and of the plan's types at these sizes, which are within their ranges,
        and no result overlaps another array, but one that is in place is its input. Gives the
        functions that left their valid ranges."""
        frame, held, strays = self._frame(), (*inputs, *results), self._strays
        try:
            for action in self._layout(frame, sizes).actions:
                if more := action(held):
                    strays = strays.union(more)
        finally:
            self._frames.append(frame)
        return sorted(strays)

    def at(self, addresses: Sequence[int], sizes: Sizes = _FIXED) -> None:
        """The same call, for inputs and results that are known only by where they start."""
        frame = self._frame()
        try:
            if (layout := self._layout(frame, sizes)).direct:
                layout.direct.at(addresses)
                return
            held = [array_at(at, *kind) for at, kind in zip(addresses, layout.types, strict=True)]
            for action in layout.actions:
                action(held)
        finally:
            self._frames.append(frame)

    def _frame(self) -> _Frame:
        try:
            return self._frames.pop()
        except IndexError:
            return _Frame()

    def _layout(self, frame: _Frame, sizes: Sizes) -> _Layout:
        if layout := frame.layouts.get(key := (*sizes.values(),)):
            return layout
        if len(frame.layouts) >= _MOST_LAYOUTS:
            del frame.layouts[next(iter(frame.layouts))]
        if not (layout := self._in_room(frame, sizes)):
            layout = self._laid_out(self._plan.at(sizes), frame)
            frame.roomy = (self._needs(sizes), layout.direct) if layout.direct else None
        frame.layouts[key] = layout
        return layout

    def _in_room(self, frame: _Frame, sizes: Sizes) -> _Layout | None:
        """A cache grows with every token, and laying out a large plan can outlast its call. So once
        sizes grow, memory is laid out for somewhat larger ones, and serves all that fit."""
        if not frame.roomy:
            return None
        needs = self._needs(sizes)
        if any(map(operator.gt, needs, frame.roomy[0])):
            more = {d.name: min(sizes[d.name] * 5 // 4 + 8, d.high) for d in self._plan.dims}
            if any(map(operator.gt, needs, room := self._needs(more))):
                return None
            if not (launches := self._laid_out(self._plan.at(more), frame).direct):
                return None
            frame.roomy = room, launches
        direct = frame.roomy[1].resized(resolved(self._plan.sizes, sizes) or sizes)
        return _Layout([], [direct], direct)

    def _needs(self, sizes: Sizes) -> list[int]:
        """The bytes of each kind of tensor, and of the workspace."""
        told = resolved(self._plan.sizes, sizes) or sizes
        workspaces = (self._executable.workspace_bytes(k, told) for k in self._launched)
        return [*resolved(self._tensor_bytes, sizes), max(workspaces, default=0)]

    def root(self, tensor: int) -> int:
        return self._roots.get(tensor, tensor)

    def _callers_tensors(self, buffers: Buffers) -> tuple[dict[int, int], list[tuple[int, int]]]:
        """The position among a call's arrays of each tensor that lives there; and the results,
        with their positions, that live elsewhere: inputs, weights, and repeats."""
        plan, copies = self._plan, []
        held = {binding.tensor: position for position, binding in enumerate(plan.inputs)}
        updated = {len(plan.inputs) + new: plan.inputs[old].tensor for new, old in plan.inplace}
        for position, (_, tensor) in enumerate(plan.outputs, start=len(plan.inputs)):
            if self.root(tensor) == updated.get(position):
                continue
            if self.root(tensor) in held or tensor not in buffers.of or position in updated:
                copies.append((tensor, position))
            else:
                held[self.root(tensor)] = position
        return held, copies

    def _set_up(self) -> dict[int, Array]:
        """The weights that steps read, after packing. Those that only packing reads are let go."""
        plan = self._plan
        launched = {self.root(t) for s in plan.steps if isinstance(s, Launch) for t in s.reads}
        others = {t for step in plan.steps if not isinstance(step, Launch) for t in step.reads}
        others |= {tensor for _, tensor in plan.outputs}
        nibbles = {t for t, kind in enumerate(plan.tensors) if self._packs and kind.dtype.is_packed}
        nibbles -= others
        written = (tensor for launch in plan.setup for tensor in launch.writes)
        sizes = {
            t: plan.tensors[t].bytes if t in nibbles else size_in_bytes(plan.tensors[t])
            for t in written
        }
        block, made = PackedWeights(sizes.values()), dict[int, Array]()

        def dense(tensor: int) -> Array:
            if tensor in made:
                return made[tensor]
            return _dense(
                packed(plan.weights[tensor]) if tensor in nibbles else plan.weights[tensor]
            )

        workspace = aligned((self._workspace_bytes(plan.setup, plan.sizes),), _BYTE)
        for launch in plan.setup:
            arrays = {tensor: dense(tensor) for tensor in launch.reads}
            for tensor in launch.writes:
                place = aligned((sizes[tensor],), _BYTE)
                arrays |= (
                    {tensor: place} if tensor in nibbles else _placed(plan, {tensor: 0}, place)
                )
            self._strays.update(self._launcher([launch], arrays, workspace, plan.sizes)(()) or ())
            made |= {tensor: block.kept(arrays[tensor]) for tensor in launch.writes}
        return {
            tensor: dense(tensor) if tensor in launched or tensor in made else plan.weights[tensor]
            for tensor in (launched | others) & {*made, *plan.weights}
        }

    def _laid_out(self, plan: Plan, frame: _Frame) -> _Layout:
        buffers, steps = allocate(plan), [s for s in plan.steps if not isinstance(s, Alias)]
        starts = list(itertools.accumulate(map(skewed, buffers.sizes), initial=0))
        if (needed := starts[-1] + self._workspace_bytes(steps, plan.sizes)) > frame.memory.size:
            frame.layouts.clear()
            frame.roomy = None
            frame.memory = frame.memory[:0].copy()  # so that both are never held
            frame.memory = aligned((needed,), _BYTE)
        places = {tensor: starts[buffer] for tensor, buffer in buffers.of.items()}
        arrays = self.constants | _placed(plan, places, frame.memory)
        types = (plan.tensors[tensor] for _, tensor in (*plan.inputs, *plan.outputs))
        layout = _Layout([(shape, dtype.numpy) for dtype, shape in types], actions := [])
        workspace, getter = frame.memory[starts[-1] :], partial(self._getter, plan, arrays)
        for kind, group in itertools.groupby(steps, type):
            run = list(group)
            if kind is Launch:
                launches = [step for step in run if isinstance(step, Launch)]
                actions.append(self._launcher(launches, arrays, workspace, plan.sizes))
            actions += [self._on_host(s, getter) for s in run if isinstance(s, OnHost)]
        if copies := [(getter(tensor), position) for tensor, position in self.copies]:
            actions.append(partial(_copy, copies, bool(plan.inplace)))
        if len(actions) == 1 and isinstance(actions[0], Addressed):
            layout.direct = actions[0]
        return layout

    def _workspace_bytes(self, steps: Sequence[Launch | OnHost], sizes: Sizes) -> int:
        kernels = {step.kernel for step in steps if isinstance(step, Launch)}
        return max((self._executable.workspace_bytes(k, sizes) for k in kernels), default=0)

    def _launcher(
        self,
        launches: Sequence[Launch],
        arrays: Mapping[int, Array],
        workspace: Array,
        sizes: Sizes,
    ) -> Launcher:
        def place(tensor: int) -> Array | int:
            return self.held[root] if (root := self.root(tensor)) in self.held else arrays[root]

        invocations = [(s.kernel, [*map(place, (*s.reads, *s.writes))]) for s in launches]
        return self._executable.launcher(invocations, workspace, sizes)

    def _on_host(self, step: OnHost, getter: Callable[[int], _Getter]) -> Callable[[_Held], None]:
        reads, writes = ([*map(getter, tensors)] for tensors in (step.reads, step.writes))
        run = self._hosting(step)
        return lambda held: run([get(held) for get in reads], [get(held) for get in writes])

    def _getter(self, plan: Plan, arrays: Mapping[int, Array], tensor: int) -> _Getter:
        root, shape = self.root(tensor), plan.tensors[tensor].shape
        if (position := self.held.get(root)) is not None:
            return lambda held: held[position].reshape(shape)
        array = arrays[root].reshape(shape)
        return lambda _: array


def _placed(plan: Plan, starts: Mapping[int, int], memory: Array) -> dict[int, Array]:
    types = ((tensor, start, *plan.tensors[tensor]) for tensor, start in starts.items())
    return {t: np.ndarray(shape, dtype.numpy, memory, start) for t, start, dtype, shape in types}


def _copy(copies: Sequence[tuple[_Getter, int]], overlapping: bool, held: _Held) -> None:
    values = [np.array(get(held)) if overlapping else get(held) for get, _ in copies]
    for (_, position), value in zip(copies, values, strict=True):
        held[position][...] = value


def _dense(array: Array) -> Array:
    if array.flags.c_contiguous and not address(array) % ALIGNMENT:
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
