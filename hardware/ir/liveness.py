"""How long on-chip buffers live, and how much memory they need at once."""

from __future__ import annotations

from collections import Counter

from tilewright.hardware.ir.kernel import Body, Buffer, Loop
from tilewright.hardware.target import Target


def footprint(buffer: Buffer, target: Target) -> int:
    """Bytes that it takes in each partition; none off the chip."""
    memory = target.memories[buffer.memory]
    unit = memory.bank or 4
    return -(-buffer.row * buffer.dtype.bytes // unit) * unit if memory.on_chip else 0


def lifetimes(body: Body) -> dict[Buffer, tuple[int, int]]:
    """For each buffer that the body itself allocates and uses: its first and last statement."""
    own = {statement.name: statement for statement in body if isinstance(statement, Buffer)}
    spans: dict[str, tuple[int, int]] = {}
    for position, statement in enumerate(body):
        if not isinstance(statement, Buffer):
            for name in statement.buffers & own.keys():
                spans[name] = spans.get(name, (position,))[0], position
    return {buffer: spans[name] for name, buffer in own.items() if name in spans}


def peak_bytes(body: Body, target: Target) -> Counter[str]:
    """For each memory, the most bytes of a partition that are live at once."""
    live = [
        peak_bytes(statement.body, target) if isinstance(statement, Loop) else Counter[str]()
        for statement in body
    ]
    for buffer, (first, last) in lifetimes(body).items():
        size = footprint(buffer, target)
        for position in range(first, last + 1):
            live[position][buffer.memory] += size
    peak: Counter[str] = Counter()
    for moment in live:
        peak |= moment
    return peak
