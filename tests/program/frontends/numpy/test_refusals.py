"""What cannot be read faithfully is refused, with a code, a place and a remedy."""

import random

import pytest

from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy import read_source
from tilewright.program.limits import Limits

HEAD = 'import numpy as np\ndef f(x: "f32[4, 8]"):\n'


def refusal(source, **options):
    with pytest.raises(InputError) as caught:
        read_source(source, file="p.py", **options)
    assert caught.value.remedy
    assert caught.value.place.file == "p.py"
    return caught.value


def program(body):
    return HEAD + "".join(f"    {line}\n" for line in body.split("\n"))


BODIES = {
    "shape_mismatch": [
        "return x @ x",
        "return x + x.T",
        "return x.reshape(5, -1)",
        "return x.reshape(3, 3)",
        "return np.split(x, 3)",
        "return np.concatenate([x, x.T])",
        "return np.einsum('ii', x)",
        "z = x[0] * 1\nz += x\nreturn z",
    ],
    "bad_axis": ["return x.sum(2)", "return x.sum((0, -2))", "return x.transpose(0)"],
    "bad_index": ["return x[4]", "return x[0, 0, 0]", "return x[[0, 9]]", "return x.shape[-3]"],
    "bad_size": ["return x[2:2]", "return np.zeros((0, 2))", "return np.arange(-1)"],
    "bad_subscripts": ["return np.einsum('i->i', x)", "return np.einsum('ij->k', x)"],
    "bad_result": ["pass", "return 'x'", "return x, (x, x)", "return ()"],
    "bad_argument": [
        "return x * (1 / 0)",
        "return np.exp(x, x)",
        "return np.where(x > 0)",
        "return x[0.5]",
        "a, b = x",
        "z = np.arange(8)\nz += x[0]\nreturn z",
        "return (lambda a: a)(x, x)",
    ],
    "unknown_name": ["return y", "np = np\nreturn x"],
    "unknown_dtype": ["return x.astype(np.complex64)", "return x.astype('uint16')"],
    "unsupported_function": ["return np.linalg.svd(x)", "return np.random.rand(3)", "eval('1')"],
    "unsupported_argument": ["return x.mean(where=x > 0)", "return np.exp(x, where=x > 0)"],
    "unsupported": [
        "return np.stack([list(range(4000))] * 4000)",
        "return x[x > 0]",
        "return x.sort()",
        "yield x",
        "return x * 1j",
        "x.shape = 32",
    ],
    "data_dependent": ["return x if x.sum() > 0 else -x", "return x[: x.argmax()]"],
    "assertion_failed": ["assert x.shape[0] == 5", "raise ValueError"],
    "aliased_write": [
        "z = x.T\nx += 1\nreturn z",
        "z = x[0]\nz *= 2\nreturn x",
        "z = x.reshape(-1)\nz[0] = 1\nreturn x",
        "a, b = np.split(x, 2)\na += 1\nreturn x",
        "for row in x:\n  row -= 1\nreturn x",
        "x[0][1] = 2\nreturn x",
        "z = np.einsum('ij->ji', x)\nz += 1\nreturn x",
    ],
    "limit_steps": [
        "for _ in range(10**9):\n  x = x + 1\nreturn x",
        "while True: pass",
        "return [0] * 10**12",
        "return sum(range(10**30))",
        "a = (1,)\nfor _ in range(99): a = (a, a)\nreturn {a: 1}",
        "a = 'a'\nfor _ in range(99): a += a",
    ],
    "limit_integer_bits": ["return x * 9**9**9", "return x * (1 << 10**9)", "return " + "9" * 99],
    "limit_call_depth": ["return f(x)"],
    "limit_nesting": ["return " + "-(" * 5000 + "x" + ")" * 5000, "return " + "-" * 300 + "x"],
    "limit_rank": ["return x[(None,) * 11]"],
    "limit_elements": ["return np.zeros((2**21, 2**21))", "return np.tile(x, 10**30)"],
}


@pytest.mark.parametrize(
    ("code", "body"),
    [pytest.param(code, body, id=body[:40]) for code, bodies in BODIES.items() for body in bodies],
)
def test_body_is_refused_at_a_line(code, body):
    error = refusal(program(body))
    assert (error.code, error.place.line > 1) == (code, True)


@pytest.mark.parametrize(
    ("code", "source", "options"),
    [
        ("empty_source", " \n", {}),
        ("not_text", b"\x89PNG\r\n\x1a\n\0\0", {}),
        ("not_text", "\ud800", {}),
        ("not_text", program("return x").encode("utf-16"), {}),
        ("not_text", b"# coding: rot13\n", {}),
        ("syntax_error", "def f(:", {}),
        ("no_function", "N = 1", {}),
        ("ambiguous_function", "def a(x): pass\ndef b(x): pass", {}),
        ("unknown_function", program("return x"), {"function": "g"}),
        ("missing_type", "def f(x): return x", {}),
        ("bad_type", "def f(x: 'f32[2'): return x", {}),
        ("bad_type", "def f(x): return x", {"inputs": {"x": "f32"}}),
        ("unknown_dtype", "def f(x: 'f64[2]'): return x", {}),
        ("unknown_name", "def f(x: 'f32[N]'): return x", {}),
        ("bad_size", "def f(x: 'f32[-2]'): return x", {}),
        ("bad_size", "N = 1\ndef f(x: 'f32[N]'): return x", {"dims": {"N": 0}}),
        ("bad_dim", "E = 0.5\ndef f(x: 'f32[]'): return x * E", {"dims": {"E": 1}}),
        ("unknown_dim", program("return x"), {"dims": {"N": 1}}),
        ("unknown_input", program("return x"), {"inputs": {"y": "f32[]"}}),
        ("limit_source_bytes", program("return x"), {"limits": Limits(source_bytes=9)}),
        ("limit_steps", "a = 1\n" * 200 + program("return x"), {"limits": Limits(steps=100)}),
        ("limit_nodes", program("return np.exp(x) + 1"), {"limits": Limits(nodes=3)}),
        ("unsupported_function", "import a\nT = a.load()\ndef f(x: 'f32[]'): return x * T", {}),
        (
            "unsupported_function",
            "import a\nT = [1]\na.mix(T)\ndef f(x: 'f32[]'): return x * T",
            {},
        ),
        ("unsupported_function", "import a\n@a.wrap\ndef f(x: 'f32[]'): return x", {}),
    ],
)
def test_file_is_refused(code, source, options):
    assert refusal(source, **options).code == code


def test_the_error_points_at_the_operation():
    assert str(refusal(program("é = 1; return 2 + x @ x"))).split("\n")[:3] == [
        "p.py:3:23: cannot multiply f32[4, 8] by f32[4, 8]: 8 != 4",
        "    é = 1; return 2 + x @ x",
        "                      ^^^^^",
    ]


@pytest.mark.parametrize(
    ("source", "options", "meant"),
    [
        (program("return np.expp(x)"), {}, "exp"),
        (program("return x.sum(keepdim=True)"), {}, "keepdims"),
        (program("return x.rehsape(32)"), {}, "reshape"),
        (program("total = x\nreturn totl"), {}, "total"),
        ("SEQ = 2\ndef f(x: 'f32[SEQ]'): return x", {"dims": {"seq": 3}}, "SEQ"),
    ],
)
def test_a_near_miss_gets_a_suggestion(source, options, meant):
    assert f"Did you mean `{meant}`?" in refusal(source, **options).remedy


def test_source_is_never_executed(tmp_path):
    marker = tmp_path / "executed"
    effect = f"open({str(marker)!r}, 'w')"
    assert refusal(f"{effect}\n" + program(f"{effect}\nreturn x")).code == "unsupported_function"
    assert not marker.exists()


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_a_damaged_example_is_read_or_refused_for_a_reason(example):
    rng, source = random.Random(example.stem), example.read_text()
    for _ in range(30):
        start, other = rng.randrange(len(source)), rng.randrange(len(source))
        damaged = source[:start] + source[other : other + 3] + source[start + rng.randrange(4) :]
        try:
            assert read_source(damaged).graph.outputs
        except InputError as error:
            assert error.code != "unreadable", damaged
