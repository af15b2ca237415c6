"""What an algorithm makes of one convolution."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.program.ir.graph import Node
from tilewright.synthesis.rewrites.step import RewriteStep


class Rewriting(NamedTuple):
    """The description of each move begins with the algorithm's name and a colon."""

    moves: tuple[RewriteStep, ...]
    kept: frozenset[Node]  # in main memory
    needs_cache: bool = False  # a stage holds so many products that only a processor suits it
