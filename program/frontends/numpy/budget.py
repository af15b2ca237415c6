"""What one reading has spent of its limits. It counts work, and never reads a clock."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from tilewright.program.ir.graph import Node
from tilewright.program.ir.work import charge
from tilewright.program.limits import DEFAULT_LIMITS, Limits

T = TypeVar("T")
# Steps differ in cost, so each also stands for this much work: a loop of costly operations is
# refused as promptly as a loop of cheap ones.
_WORK_PER_STEP = 15
_STEP, _NEW_STACK = 3, 200  # their own work


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits, self.steps_left = limits, limits.steps
        self._nodes: set[Node] = set()
        self._work_left = max(limits.steps, DEFAULT_LIMITS.steps) * _WORK_PER_STEP

    def spend(self, steps: int = 1) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise self.limits.exceeded("steps")
        charge(steps * _STEP)

    def work(self, units: int) -> None:
        """The reading's meter."""
        self._work_left -= units
        if self._work_left < 0:
            raise self.limits.exceeded("steps")

    def admit(self, node: Node) -> Node:
        return self.limits.admit(node, self._nodes)

    def has_admitted(self, node: Node) -> bool:
        return node in self._nodes

    def integer(self, value: int) -> int:
        self.limits.require("integer_bits", value.bit_length(), "the number")
        return value

    def on_new_stack(self, work: Callable[[], T]) -> T:
        """Python's recursion limit belongs to the whole process, but each thread counts anew."""
        charge(_NEW_STACK)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(copy_context().run, work).result()
