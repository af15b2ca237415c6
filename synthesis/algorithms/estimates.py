"""What one convolution may take by each algorithm, without lowering anything."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable

from tilewright.hardware.target import Target
from tilewright.program.graph import Node, walk
from tilewright.program.operators import Contract, Map
from tilewright.synthesis.algorithms.convolutions import Convolution
from tilewright.synthesis.algorithms.rewriting import Rewriting

# On a processor:
_STRIDED = 1.5  # times as long, for a product whose vectors skip elements
_IN_ONE_STAGE = 1.25  # and for products that share a stage, where their rows stay short
_PASS = 4  # multiply-adds, in the time of one elementwise operation


def direct_ns(conv: Convolution, target: Target) -> float:
    """No stage merges the axes of windows, so the longest summed one alone fills the lanes."""
    depth = max((conv.extents[label] for label in conv.summed), default=1)
    long = [label for label in conv.pixels if conv.extents[label] > 1]
    products = _product_ns(conv.node, depth, conv, target)
    if target.processor and not conv.has_channels_last and min(map(conv.step, long), default=1) > 1:
        products *= _STRIDED
    return max(products, _traffic_ns([*conv.leaves, conv.node], target))


def rewritten_ns(
    conv: Convolution, rewriting: Rewriting, prepared: Collection[Node], target: Target
) -> float:
    """`prepared` are the nodes that depend on const arguments alone."""
    made = walk([rewriting.moves[-1].after], stop=[*conv.leaves, *rewriting.moves[-1].leaves])
    once = {node for node in made if _is_made_of(node, prepared, conv)}
    (product,) = (n for n in made if isinstance(n.operator, Contract) and n not in conv.leaves)
    depth = product.multiply_adds // product.type.size
    maps = (n for n in made if isinstance(n.operator, Map) and n not in once | {*conv.leaves})
    mapped = sum(node.type.size for node in maps)
    scratch = [node for node in rewriting.kept if node.operands]
    stored = _traffic_ns([*scratch, *(node for node in scratch if node not in once)], target)
    products = _product_ns(product, depth, conv, target)
    traffic = _traffic_ns([*conv.leaves, conv.node], target)
    if not target.processor:
        return mapped / min(depth, target.work_memory.partitions) + max(products, traffic + stored)
    products *= _IN_ONE_STAGE if rewriting.needs_cache else 1
    passes = _PASS * mapped / max(target.peak_multiply_adds_per_ns.values())
    read = _traffic_ns([node for node in scratch if node in once], target)  # behind the product
    return passes + stored - read + max(products, traffic + read)


def _is_made_of(node: Node, prepared: Collection[Node], conv: Convolution) -> bool:
    return all(n in prepared for n in walk([node], stop=conv.leaves) if n in conv.leaves)


def _product_ns(product: Node, depth: int, conv: Convolution, target: Target) -> float:
    """A matrix engine takes as long for a part of its square as for all of it."""
    rates, side = target.peak_multiply_adds_per_ns, target.work_memory.partitions
    at_peak = product.multiply_adds / rates.get(product.dtype, min(rates.values()))
    sides = () if target.processor else (depth, conv.size(conv.features))
    return at_peak * math.prod(side * math.ceil(n / side) / n for n in sides)


def _traffic_ns(nodes: Iterable[Node], target: Target) -> float:
    sizes = (n.type.size * (n.dtype.bytes if n.dtype.is_stored else 4) for n in nodes)
    return sum(sizes) / target.peak_bytes_per_ns
