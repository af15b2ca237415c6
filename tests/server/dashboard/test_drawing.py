"""Whatever the graph, its drawing has every node, and nothing in it overlaps."""

import re
from itertools import combinations
from random import Random

import pytest

from tilewright.server.dashboard.figures.graphs import NODES_IN_A_PART, draw


def random_graph(seed, size):
    random, nodes, edges, stage = Random(seed), [], [], 0
    for number in range(size):
        node = {"id": number, "dtype": "f32", "shape": [8] * random.randrange(5), "stage": None}
        if number < 3:
            nodes.append(node | {"op": "input", "name": "x" * random.randint(1, 40)})
            continue
        stage += random.random() < 0.3
        op = random.choice(["view", "add", "contract"])
        nodes.append(node | {"op": op, "stage": stage})
        for _ in range(1 if op == "view" else 2):
            edges.append({"from": random.randrange(max(number - 8, 0), number), "to": number})
    return {"nodes": nodes, "edges": edges, "results": [size - 1, 0]}


def overlap(a, b):
    return (
        a.x < b.x + b.width
        and b.x < a.x + a.width
        and a.y < b.y + b.height
        and b.y < a.y + a.height
    )


@pytest.mark.parametrize("seed", range(12))
def test_nodes_lie_apart_in_their_stages_and_edges_go_round_them(seed):
    graph = random_graph(seed, 3 + 3 * seed)
    drawing = draw(graph)
    boxes = {shape.node["id"]: shape.box for shape in drawing.shapes}
    assert not any(overlap(*pair) for pair in combinations(boxes.values(), 2))
    assert all(boxes[edge["from"]].y < boxes[edge["to"]].y for edge in graph["edges"])
    assert len(drawing.edges) == len({(edge["from"], edge["to"]) for edge in graph["edges"]})
    for number, box in boxes.items():
        within = [stage for stage, group in drawing.groups.items() if overlap(box, group)]
        assert within == ([] if number < 3 else [graph["nodes"][number]["stage"]])
        assert box.x >= 0 and box.x + box.width <= drawing.width
    for path in drawing.edges:
        for x, top, bottom in re.findall(r" ([\d.]+) ([\d.]+)V([\d.]+)", path):
            crossed = (b for b in boxes.values() if b.x < float(x) < b.x + b.width)
            assert not any(float(top) < b.y + b.height and b.y < float(bottom) for b in crossed)


def test_the_parts_of_a_large_graph_hold_each_node_once():
    graph = random_graph(0, NODES_IN_A_PART + 30)
    shapes = [shape for part in (1, 2) for shape in draw(graph, part).shapes]
    drawn = [shape.node["id"] for shape in shapes if shape.kind in ("view", "operator")]
    assert drawn == list(range(3, len(graph["nodes"])))


def test_a_constant_is_written_in_its_user_unless_it_is_a_result():
    scalar = {"dtype": "f32", "shape": [], "stage": 0}
    ops = [
        {"op": "input", "name": "x"},
        {"op": "constant", "value": "1/1000000"},
        {"op": "subtract"},
    ]
    graph = {
        "nodes": [scalar | op | {"id": number} for number, op in enumerate(ops)],
        "edges": [{"from": 1, "to": 2}, {"from": 0, "to": 2}],
    }
    assert [s.label for s in draw(graph | {"results": [2]}).shapes] == ["x", "subtract(1e-06, ·)"]
    assert [s.label for s in draw(graph | {"results": [1, 2]}).shapes] == ["x", "1e-06", "subtract"]
