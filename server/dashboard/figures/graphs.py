"""A report's graph as boxes and curves. Each stage has rows of its own, so groups never overlap."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from tilewright.server.dashboard.figures.layers import Slot, arrange
from tilewright.server.dashboard.units import tensor_type

Json = Mapping[str, Any]
NODES_IN_A_PART = 150
_TALL, _SHORT, _ROW_GAP, _PADDING, _MARGIN = 38, 20, 22, 10, 12
_LABEL_WIDTH = 74  # left of a stage's nodes
_LETTER, _SMALL_LETTER, _LONGEST_LABEL = 7.3, 6.1, 28  # monospace, so a width can be counted


@dataclass(frozen=True)
class Box:
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Shape:
    """`kind` is `input`, `earlier` (drawn in another part), `view` or `operator`."""

    node: Json
    kind: str
    label: str
    is_result: bool
    box: Box


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    shapes: list[Shape]
    edges: list[str]  # SVG paths
    groups: dict[int, Box]  # by stage
    part: int
    parts: int


@dataclass(frozen=True)
class _Item:
    node: Json
    kind: str
    label: str
    operands: tuple[int, ...]

    @property
    def is_source(self) -> bool:
        return self.kind in ("input", "earlier")

    @property
    def width(self) -> float:
        below = 0 if self.kind == "view" else len(tensor_type(self.node)) * _SMALL_LETTER
        return round(max(len(self.label) * _LETTER, below) + 20)

    @property
    def height(self) -> int:
        return _SHORT if self.kind == "view" else _TALL


def draw(graph: Json, part: int = 1) -> Drawing:
    """A large graph is drawn in parts, which count from 1."""
    every = _items(graph)
    stages = _stages(every)
    computed = sorted((n for n in every if not every[n].is_source), key=lambda n: (stages[n], n))
    parts = max(1, -(-len(computed) // NODES_IN_A_PART))
    part = min(part, parts)
    shown = computed[(part - 1) * NODES_IN_A_PART :][:NODES_IN_A_PART]
    items = _with_sources(every, shown, graph["results"])
    slots, routes, rows = _slots(items, _rows(items, stages))
    arrange(rows, [route[1:-1] for route in _longest(routes)])
    left = min(slot.x - slot.width / 2 for row in rows for slot in row)
    for slot in (slot for row in rows for slot in row):
        slot.x = round(slot.x - left + _MARGIN + _LABEL_WIDTH, 1)
    bands = _bands(items, slots, stages)
    shapes = [
        Shape(i.node, i.kind, i.label, n in graph["results"], _box(i, slots[n], bands))
        for n, i in items.items()
    ]
    width = max(s.x + s.width / 2 for row in rows for s in row) + _MARGIN + _PADDING
    boxes = {slots[shape.node["id"]]: shape.box for shape in shapes}
    edges = [_curve(route, boxes, bands) for route in routes]
    height = bands[-1][1] + _PADDING + _MARGIN
    return Drawing(round(width), height, shapes, edges, _groups(shapes, stages, width), part, parts)


def _items(graph: Json) -> dict[int, _Item]:
    """A constant is written into the label of what uses it."""
    operands = defaultdict(list)
    for edge in graph["edges"]:
        operands[edge["to"]].append(edge["from"])
    constants: dict[int, str] = {}
    items = {}
    for node in graph["nodes"]:
        number, own = node["id"], operands[node["id"]]
        words = [constants.get(operand, "·") for operand in own]
        if "value" in node:
            constants[number] = _number(node["value"])
        elif node["op"] == "view" and own[0] in constants:
            constants[number] = words[0]
        elif own and not node["shape"] and all(operand in constants for operand in own):
            constants[number] = _label(node, words)
        if number not in constants or number in graph["results"]:
            label = constants.pop(number, None) or _label(node, words)
            kind = node["op"] if node["op"] in ("input", "view") else "operator"
            items[number] = _Item(node, kind, label, tuple(o for o in own if o in items))
    return items


def _number(text: str) -> str:
    top, _, bottom = text.partition("/")
    try:
        return text if len(text) < 8 else f"{float(top) / float(bottom or 1):.4g}"
    except ValueError:
        return text[:12]


def _label(node: Json, operands: Sequence[str]) -> str:
    label: str = node.get("name", node["op"])
    if "axes" in node:
        label += f" axis {','.join(map(str, node['axes']))}"
    elif set(operands) - {"·"}:
        label += f"({', '.join(operands)})"
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _stages(items: Mapping[int, _Item]) -> dict[int, int]:
    """Where each node is drawn: in its first stage, but never before an operand."""
    stages: dict[int, int] = {}
    for number, item in items.items():
        stages[number] = max([item.node["stage"] or 0, *(stages[o] for o in item.operands)])
    return stages


def _with_sources(
    every: Mapping[int, _Item], shown: Sequence[int], results: Sequence[int]
) -> dict[int, _Item]:
    read = {operand for number in shown for operand in every[number].operands}
    read |= {number for number in results if every[number].is_source}
    sources = {
        n: every[n] if every[n].is_source else _Item(every[n].node, "earlier", every[n].label, ())
        for n in sorted(read - {*shown})
    }
    return sources | {number: every[number] for number in shown}


def _rows(items: Mapping[int, _Item], stages: Mapping[int, int]) -> dict[int, int]:
    """A source is just above the first stage that reads it; any other node, above its user."""
    rows: dict[int, int] = {}
    top = 0
    computed = (number for number, item in items.items() if not item.is_source)
    for _, group in groupby(computed, stages.__getitem__):
        members = list(group)
        fresh = [o for n in members for o in items[n].operands if items[o].is_source]
        if fresh := [source for source in fresh if source not in rows]:
            rows, top = rows | dict.fromkeys(fresh, top), top + 1
        depths = dict.fromkeys(members, 0)  # above the stage's last row
        for number in reversed(members):
            for operand in depths.keys() & items[number].operands:
                depths[operand] = max(depths[operand], depths[number] + 1)
        top += max(depths.values()) + 1
        rows |= {number: top - 1 - depth for number, depth in depths.items()}
    return dict.fromkeys(items, top) | rows  # an argument that is only returned comes last


def _slots(
    items: Mapping[int, _Item], places: Mapping[int, int]
) -> tuple[dict[int, Slot], list[list[Slot]], list[list[Slot]]]:
    """Each node's slot, each edge's route, and the rows. Edges from one node share their way."""
    slots = {number: Slot(places[number], item.width) for number, item in items.items()}
    trunks = {number: [slot] for number, slot in slots.items()}
    routes = []
    for number, item in items.items():
        for operand in dict.fromkeys(item.operands):
            trunk, length = trunks[operand], places[number] - places[operand]
            trunk += [Slot(places[operand] + n) for n in range(len(trunk), length)]
            routes.append([*trunk[:length], slots[number]])
    for upper, lower in dict.fromkeys(pair for route in routes for pair in pairwise(route)):
        upper.below.append(lower)
        lower.above.append(upper)
    rows: list[list[Slot]] = [[] for _ in range(max(places.values()) + 1)]
    for slot in (slot for trunk in trunks.values() for slot in trunk):
        rows[slot.row].append(slot)
    return slots, routes, rows


def _longest(routes: Sequence[list[Slot]]) -> list[list[Slot]]:
    """The longest route from each node."""
    return list({route[0]: route for route in sorted(routes, key=len)}.values())


def _bands(
    items: Mapping[int, _Item], slots: Mapping[int, Slot], stages: Mapping[int, int]
) -> list[tuple[int, int]]:
    """The top and bottom of each row."""
    heights, owners = defaultdict[int, int](int), {}
    for number, item in items.items():
        row = slots[number].row
        heights[row] = max(heights[row], item.height)
        owners[row] = None if item.is_source else stages[number]
    bands, y = [], _MARGIN + _PADDING
    for row in range(len(heights)):
        bands.append((y, y + heights[row]))
        y += heights[row] + _ROW_GAP + (_PADDING if owners[row] != owners.get(row + 1) else 0)
    return bands


def _box(item: _Item, slot: Slot, bands: Sequence[tuple[int, int]]) -> Box:
    x, y = slot.x - item.width / 2, (sum(bands[slot.row]) - item.height) / 2
    return Box(round(x, 1), y, item.width, item.height)


def _curve(
    route: Sequence[Slot], boxes: Mapping[Slot, Box], bands: Sequence[tuple[int, int]]
) -> str:
    """It bends only between rows, where there is no node to run into."""
    first, last = route[0], route[-1]
    ports = sorted(last.above, key=lambda slot: slot.x)
    port = round(last.x + last.width * ((ports.index(route[-2]) + 1) / (len(ports) + 1) - 0.5), 1)
    path = f"M{first.x} {boxes[first].y + boxes[first].height}"
    for upper, lower in pairwise(route):
        start, end = bands[upper.row][1], bands[lower.row][0] - (5 if lower is last else 0)
        x, middle = port if lower is last else lower.x, (start + end) / 2
        if x != upper.x:
            path += f"V{start}C{upper.x} {middle} {x} {middle} {x} {end}"
    return f"{path}V{boxes[last].y - 1}"


def _groups(shapes: Sequence[Shape], stages: Mapping[int, int], width: float) -> dict[int, Box]:
    members = defaultdict(list)
    for shape in shapes:
        if shape.kind in ("view", "operator") and shape.node["stage"] is not None:
            members[stages[shape.node["id"]]].append(shape.box)
    groups = {}
    for stage, boxes in members.items():
        top, bottom = min(b.y for b in boxes), max(b.y + b.height for b in boxes)
        inside = round(width - 2 * _MARGIN)
        groups[stage] = Box(_MARGIN, top - _PADDING, inside, bottom - top + 2 * _PADDING)
    return groups
