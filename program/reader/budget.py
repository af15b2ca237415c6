"""What one reading has spent of its limits."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tilewright.program.graph import Node
from tilewright.program.limits import DEFAULT_LIMITS, Limits

T = TypeVar("T")
# Steps differ in cost, so each also stands for this much processor time: a loop of costly
# operations is refused as promptly as a loop of cheap ones.
_SECONDS_PER_STEP = 15e-6
_STEPS_PER_CHECK = 16


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits, self.steps_left = limits, limits.steps
        self._next_check = limits.steps
        self._nodes: set[Node] = set()
        seconds = max(limits.steps, DEFAULT_LIMITS.steps) * _SECONDS_PER_STEP
        self._checked, self._chores = time.thread_time(), _chores()
        self._seconds_left = seconds

    def spend(self, steps: int = 1) -> None:
        self.steps_left -= steps
        if self.steps_left <= self._next_check:
            self._next_check = max(self.steps_left - _STEPS_PER_CHECK, -1)
            self._count_time()
            if self.steps_left < 0 or self._seconds_left < 0:
                raise self.limits.exceeded("steps")

    def _count_time(self) -> None:
        now, chores = time.thread_time(), _chores()
        if chores == self._chores:
            self._seconds_left -= now - self._checked
        self._checked, self._chores = now, chores

    def admit(self, node: Node) -> Node:
        return self.limits.admit(node, self._nodes)

    def integer(self, value: int) -> int:
        self.limits.require("integer_bits", value.bit_length(), "the number")
        return value

    def on_new_stack(self, work: Callable[[], T]) -> T:
        """Python's recursion limit belongs to the whole process, but each thread counts anew."""

        def timed() -> T:
            self._checked = time.thread_time()
            try:
                return work()
            finally:
                self._count_time()

        self._count_time()
        try:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(timed).result()
        finally:
            self._checked = time.thread_time()


def _chores() -> tuple[int, int]:
    """Counts imports and full collections, which can take a second and are no program's fault."""
    return len(sys.modules), gc.get_stats()[-1]["collections"]
