"""The JSON graph: its schema, its shorthands, and its refusals."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

from tilewright.program.errors import InputError
from tilewright.program.files import read_file
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.graph import Graph, Node, Program
from tilewright.program.ir.operators import Map, Reshape
from tilewright.program.json_graph import dump_program, graph_schema, load_program
from tilewright.program.limits import Limits

DOCS = Path(__file__).parents[2] / "docs"
X = {"name": "x", "dtype": "bf16", "shape": [4, 6]}
VALIDATOR = jsonschema.Draft202012Validator(graph_schema())


def document(node=None, **fields):
    nodes = [
        {"name": "y", "op": "exp", "operands": ["x"]} if node is None else {"name": "y"} | node
    ]
    return {"version": 1, "inputs": [X], "nodes": nodes, "outputs": ["y"]} | fields


def unary(op, **fields):
    return {"op": op, "operands": ["x"], **fields}


def test_the_published_schema_is_current():
    assert json.loads((DOCS / "graph.schema.json").read_text()) == graph_schema()


def test_the_manuals_graph_is_the_manuals_program():
    manual = (DOCS / "reference" / "programs.md").read_text()
    source, graph = (
        re.search(f"```{kind}\n(.*?)```", manual, re.S)[1] for kind in ("python", "json")
    )
    assert load_program(graph) == read_source(source)


def test_an_example_round_trips_and_fits_the_schema(example):
    program = read_file(example)
    dumped = dump_program(program)
    VALIDATOR.validate(dumped)
    assert load_program(json.dumps(dumped).encode()) == program
    assert load_program(dumped | {"verbatim": False}) == program


def test_a_graph_that_could_be_simplified_keeps_its_key():
    x = load_program(document()).graph.inputs[0]
    result = Node(Reshape((4, 6)), (Node(Reshape((24,)), (x,)),))
    program = Program("f", ("x",), Graph((x,), (result,)))
    assert load_program(dump_program(program)).graph.key == program.graph.key


def test_a_deep_graph_round_trips():
    node = x = load_program(document()).graph.inputs[0]
    for _ in range(3000):
        node = Node(Map("tanh"), (node,))
    program = Program("f", ("x",), Graph((x,), (node,)))
    assert load_program(dump_program(program)) == program


@pytest.mark.parametrize(
    ("node", "source"),
    [
        (unary("transpose"), "x.T"),
        (unary("broadcast", shape=[2, 4, 6]), "np.broadcast_to(x, (2, 4, 6))"),
        (unary("slice", axis=-1, start=-2, step=-2), "x[:, -2::-2]"),
        (unary("reshape", shape=[4, 1, 6]), "x[:, None]"),
        (unary("view", shape=[4], starts=[0, 1], steps=[[1], [1]]), "x.diagonal(1)"),
        (unary("mean", axes=[-1], keepdims=True), "x.mean(1, keepdims=True)"),
        (unary("max"), "x.max()"),
        (unary("scan", axis=-1), "x.cumsum(1)"),
        (unary("cast", dtype="float16"), "x.astype('float16')"),
        ({"op": "add", "operands": [1e-6, "x"]}, "1e-6 + x"),
        ({"op": "power", "operands": ["x", 3]}, "x**3"),
        ({"op": "einsum", "operands": ["x", "x"], "subscripts": "ik,jk"}, "np.inner(x, x)"),
        ({"op": "pad", "operands": ["x", 0], "widths": [[1, 1], [1, 1]]}, "np.pad(x, 1)"),
        ({"op": "concatenate", "operands": ["x", "x"], "axis": -1}, "np.hstack([x, x])"),
        ({"op": "constant", "value": "1/3"}, "1 / 3"),
        ({"op": "constant", "value": "-inf"}, "-np.inf"),
        ({"op": "iota", "extent": 3}, "np.arange(3)"),
    ],
)
def test_a_shorthand_has_the_key_of_its_numpy_spelling(node, source):
    VALIDATOR.validate(document(node))
    program = read_source(f'import numpy as np\ndef f(x: "bf16[4, 6]"): return {source}')
    assert load_program(document(node)).graph.key == program.graph.key


@pytest.mark.parametrize(
    ("data", "code", "mention"),
    [
        ("", "empty_source", "empty"),
        ('{\n"version": }', "syntax_error", "g.json:2:12"),
        ("[]", "bad_graph", "object"),
        ("[" * 100_000, "limit_nesting", "200"),
        (document(nodes=json.loads("[" * 300 + "]" * 300)), "limit_nesting", "200"),
        (document(version=2), "unknown_version", "version 2"),
        (document(name="class"), "bad_name", "class"),
        (document(inputs=[X | {"name": "x; import os"}]), "bad_name", "inputs[0]"),
        (document(inputs=[X, X]), "bad_name", "twice"),
        (document(inputs=[X | {"shape": [0]}]), "bad_graph", "inputs[0].shape[0]"),
        (document(inputs=[X | {"shape": [1] * 13}]), "limit_rank", "12"),
        (document(inputs=[X | {"shape": [2**41]}]), "limit_elements", "inputs[0]"),
        (document(inputs=[X | {"dtype": "real"}]), "unknown_dtype", "real"),
        (document(outputs=["z"]), "unknown_name", "outputs"),
        (document(outputs=[]), "bad_graph", "outputs"),
        (document(unary("matmull")), "bad_graph", "Did you mean `matmul`?"),
        (document({"operands": ["x"]}), "bad_graph", "no `op`"),
        (document(unary("sum", axis=0)), "bad_graph", "nodes[0].axis"),
        (document(unary("reshape")), "bad_graph", "nodes[0].shape"),
        (document(unary("sum", axes=[2])), "bad_axis", "nodes[0] ('y')"),
        (document(unary("add")), "shape_mismatch", "2 operands"),
        (document(unary("cast", dtype="int")), "unknown_dtype", "int"),
        (
            document(unary("view", shape=[9], starts=[0, 0], steps=[[1], [0]])),
            "shape_mismatch",
            "8",
        ),
        (document({"op": "exp", "operands": ["y"]}), "unknown_name", "'y'"),
        (document({"op": "matmul", "operands": ["x", "x"]}), "shape_mismatch", "6 != 4"),
        (document({"op": "constant", "value": "1/0"}), "bad_graph", "1/0"),
        (document({"op": "constant", "value": "1e999999999"}), "bad_graph", "nodes[0].value"),
        (document({"op": "constant", "value": 2**300}), "limit_integer_bits", "256"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_graph_is_refused_by_field(data, code, mention):
    with pytest.raises(InputError) as caught:
        load_program(data, file="g.json")
    assert caught.value.code == code
    assert mention in str(caught.value)


def test_limits_can_be_lowered():
    with pytest.raises(InputError, match="1 graph nodes"):
        load_program(document(), limits=Limits(nodes=1))
