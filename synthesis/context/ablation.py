"""Switches that take one mechanism out of the search, to measure what it is worth."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Ablation:
    rewrites: bool = True
    fusion: bool = True
    fused_instructions: bool = True
    pruned_algorithms: bool = True  # else each convolution algorithm that applies is timed
