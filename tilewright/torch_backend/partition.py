"""Divides an ATen graph into as few segments of ours as what stays with torch allows."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from tilewright.program.frontends.aten.rules import COPIES, FILLS
from tilewright.program.frontends.aten.tensors import Layout
from tilewright.program.frontends.aten.translation import (
    Translator,
    Values,
    is_number,
    keeps_no_order,
)
from tilewright.torch_backend.segments import Draft, Segment

_COPY_BACK = torch.ops.aten.copy_.default


@dataclass(frozen=True)
class Partition:
    values: Values
    segments: list[Segment]
    steps: list[torch.fx.Node | Segment]  # in an order in which they can run
    reasons: dict[torch.fx.Node, str]  # for the operators that torch still computes


def partition(
    graph: torch.fx.Graph, translator: Translator, weights: Collection[torch.fx.Node]
) -> Partition:
    reasons: dict[torch.fx.Node, str] = {}
    while True:
        stages = _Stages(graph, translator, weights, reasons)
        drafts = {stage: stages.draft(stage) for stage in stages.ours}
        wanted = stages.for_torch(read for draft in drafts.values() for read in draft.reads)
        segments = {
            stage: draft.segment(wanted, stages.updates(stage)) for stage, draft in drafts.items()
        }
        idle = [segment for segment in segments.values() if not segment.computes]
        if not idle:
            return stages.arranged(segments, wanted)
        members = (node for segment in idle for node in segment.members)
        reasons |= dict.fromkeys(members, "there is no float arithmetic to fuse it with")


class _Stages:
    """Torch has the even stages and we the odd, and each node goes in the first that it can.

    A view, a copy or a constant is `free`: each side that needs it makes its own. So views that
    leave the graph are made by torch, and alias what they would without us."""

    def __init__(
        self,
        graph: torch.fx.Graph,
        translator: Translator,
        weights: Collection[torch.fx.Node],
        reasons: dict[torch.fx.Node, str],
    ) -> None:
        self.translator, self.weights, self.reasons = translator, weights, reasons
        self.stage: dict[torch.fx.Node, int] = {}
        self.constant = {*weights}
        self.free, self.taken = set[torch.fx.Node](), set[torch.fx.Node]()
        self._last_effect = 0
        for node in graph.nodes:
            if node.op == "placeholder" or not is_number(translator.values.get(node)):
                self._add(node)

    @property
    def ours(self) -> list[int]:
        return sorted({self.stage[node] for node in self.taken})

    def _add(self, node: torch.fx.Node) -> None:
        operands = self.translator.operands(node)
        stage = max((self.stage[operand] for operand in operands), default=0)
        if not self._is_translated(node):
            if (
                node.target is _COPY_BACK
            ):  # later segments may make views and copies of the old value
                stage = max(self.stage.values())
            stage += stage % 2
            if node.op in ("call_function", "output") and not keeps_no_order(node):
                stage = self._last_effect = max(stage, self._last_effect)
        elif str(node.target) in FILLS or self.constant.issuperset(operands):
            self.constant.add(node)
            self.free.add(node)
        elif operands[0] in self.free if node.target is operator.getitem else _only_moves(node):
            self.free.add(node)
        elif all(Layout.of(t).dense for t in tree_leaves(self.translator.values[node])):
            self.taken.add(node)
            stage |= 1
        else:
            self.reasons[node] = "its result has gaps in memory"
            stage += stage % 2
        self.stage[node] = stage

    def _is_translated(self, node: torch.fx.Node) -> bool:
        if node.op != "call_function" or node in self.reasons:
            return False
        if node.target is operator.getitem:
            return node.args[0] in self.free or node.args[0] in self.taken
        if reason := self.translator.objection(node):
            self.reasons[node] = reason
        return reason is None

    def draft(self, stage: int) -> Draft:
        members = [node for node in self.stage if node in self.taken and self.stage[node] == stage]
        inside = self._with_free_operands(members, past_fills=False)
        nodes = [n for n in self.stage if n in inside and (n in self.free or n in members)]
        return Draft(nodes, members, self.translator, self.weights)

    def updates(self, stage: int) -> dict[torch.fx.Node, torch.fx.Node]:
        """The inputs that this segment may overwrite, by their new values: nothing later needs the
        old ones, and the new ones do not leave the graph. Torch's own copy then has no work."""
        found, values = {}, self.translator.values
        for copy in (node for node in self.stage if node.target is _COPY_BACK):
            old, new = copy.args[:2]
            if old.op != "placeholder" or new not in self.taken or self.stage[new] != stage:
                continue
            later = [user for user in _users(old) if self.stage.get(user, 0) > stage]
            leaves = any(user.op == "output" for node in (old, new) for user in _users(node))
            fits = old in values and Layout.of(values[old]) == Layout.of(values[new])
            if fits and later == [copy] and not leaves and new not in found:
                found[new] = old
        return found

    def for_torch(self, reads: Iterable[torch.fx.Node]) -> set[torch.fx.Node]:
        """The nodes whose values must exist as tensors of torch."""
        own = [node for node in self.stage if node not in self.free and node not in self.taken]
        return self._with_free_operands(own, past_fills=True) | {*reads}

    def _with_free_operands(
        self, nodes: list[torch.fx.Node], past_fills: bool
    ) -> set[torch.fx.Node]:
        """The nodes, and what they read, directly or through free nodes."""
        found, stack = set(nodes), list(nodes)
        while stack:
            node = stack.pop()
            if past_fills or str(node.target) not in FILLS:
                new = {*self.translator.operands(node)} - found
                found |= new
                stack += new & self.free
        return found

    def arranged(self, segments: dict[int, Segment], wanted: set[torch.fx.Node]) -> Partition:
        kept = [node for node in self.stage if node in wanted and node not in self.taken]
        last = max(self.stage.values()) + 1
        steps: list[tuple[int, torch.fx.Node | Segment]] = [*segments.items()]
        steps += [(last if node.op == "output" else self.stage[node], node) for node in kept]
        ordered = [step for _, step in sorted(steps, key=operator.itemgetter(0))]
        unfused = "it is a copy or a constant that torch needs"
        reasons = {
            node: self.reasons.get(node, unfused)
            for node in kept
            if not (
                node.target is _COPY_BACK
                and any(node.args[1] in s.updates for s in segments.values())
            )
            if node.op == "call_function" and node.target is not operator.getitem
            if node in self.reasons or not (node.target.is_view or "_view" in str(node.target))
        }
        return Partition(self.translator.values, [*segments.values()], ordered, reasons)


def _only_moves(node: torch.fx.Node) -> bool:
    return bool(node.target.is_view) or str(node.target) in COPIES


def _users(node: torch.fx.Node) -> list[torch.fx.Node]:
    """Of its memory, also through views and whatever else may only pass it on."""
    found = dict.fromkeys(node.users)
    for user in node.users:
        passes = isinstance(user.target, torch._ops.OpOverload) and _only_moves(user)
        if passes or user.target is operator.getitem:
            found |= dict.fromkeys(_users(user))
    return [*found]
