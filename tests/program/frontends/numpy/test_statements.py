"""The Python around the NumPy calls is read as Python runs it."""

import codecs
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright.program.frontends.numpy import read_source
from tilewright.program.limits import Limits

HEAD = 'import numpy as np\ndef f(x: "f32[4, 6]", y: "f32[4, 6]"):\n'
BODIES = {
    "unpacking": "a, (b, *c), d = x, y, 2\nn, k = x.shape\nreturn a * n, b * k, c[-1] * d",
    "closure": "def scale(a, by=2, *, shift=0):\n  return a * by + shift + y\n"
    "return scale(x), scale(by=3, a=x, shift=1)",
    "late_binding": "fs = [lambda a: a * n for n in range(3)]\nreturn fs[0](x)",
    "starred": "def g(*a, **k):\n  return sum(a) * k['n']\nreturn g(*[x, y], **{'n': 2})",
    "nonlocal": "n = 1\ndef bump():\n  nonlocal n\n  n += 1\nbump(); bump()\nreturn x * n",
    "loop": "for n in range(9):\n  if n % 2: continue\n  if n > 5: break\n  x = x * 2 + n\n"
    "else:\n  x = y\nreturn x",
    "while": "n = 1\nwhile n < x.shape[1]:\n  x = x + np.roll(x, n, 1)\n  n *= 2\nreturn x",
    "comprehension": "return np.stack([r * n for n, r in enumerate(x) for _ in 'ab' if n != 1])",
    "iterators": "z = zip(x, reversed(y))\nnext(z)\nreturn [a - b for a, b in z] + list(z)",
    "lists": "a = b = []\nb += [x]\nb.append(y)\na.insert(0, -x)\nreturn a.pop(), len(b) * b[0]",
    "dictionary": "d = {f'w{n}': x * n for n in range(3)}\nd['z'] = y\n"
    "return sum(d.values()) + d.get('no', 1) + dict(d)['w1']",
    "conditions": "return x if x.ndim == 2 and not 3 < len(x) < 4 and 6 in x.shape else y",
    "defaults": "def g(a, b=None):\n  return a if b is None else a + b\nreturn g(x), g(x, y)",
    "walrus": "return (e := np.exp(x)) / e.sum()",
    "checks": "assert x.shape == y.shape, 'no'\nassert np.all(x < 99)\nprint(f'{x!r}')\n"
    "if not isinstance(x, np.ndarray): raise TypeError\nreturn x",
    "errstate": "with np.errstate(all='ignore'):\n  return np.log(x)",
    "recursion": "def g(a, n):\n  return 1 + np.tanh(g(a, n - 1)) if n else a\nreturn g(x, 98)",
    "long_sum": "return " + " + ".join(["x"] * 600),
    "functools": "import functools, operator\nmean = functools.partial(np.mean, axis=0)\n"
    "return functools.reduce(operator.mul, map(mean, [x, y]))",
    "decorator": "def twice(g):\n  return lambda a: g(g(a))\n@twice\ndef h(a): return a * y\n"
    "return h(x)",
    "constant_array_loop": "for n in np.arange(1, 3):\n  x = x[:, n:] * n\nreturn x",
    "in_place": "z = x * 2\nsame = z\nz -= z.max()\nnp.exp(z, out=z)\nreturn same",
    "in_place_in_helper": "def g(a):\n  a *= 2\nz = x.copy()\ng(z)\nreturn z, x",
    "scalars_are_not_shared": "a = x.sum()\nb = a\na += 1\nreturn a, b",
    "blocks": "z = np.empty_like(x)\nfor r in range(0, 4, 2):\n  for c in range(0, 6, 4):\n"
    "    z[r:r + 2, c:c + 4] = x[r:r + 2, c:c + 4] * (r + c)\nreturn z",
    "recurrence": "h = np.zeros((4, 6))\nh[0] = x[0]\nfor t in range(1, 4):\n"
    "  h[t] = h[t - 1] * y[t] + x[t]\nreturn h",
    "strided_write": "z = np.zeros_like(x)\nz[..., 0::2] = x[:, :3]\nz[..., 1::2] = y[:, 3:]\n"
    "z[::-3, 1::4] += 5\nreturn z",
    "masked_write": "z = x.copy()\nz[z < 0] = 0\nz[:, y[0] > 0] = 7\nz[y[:, 0] > 0] = 1\nreturn z",
    "integer_write": "z = np.arange(6)\nz[:3] = 3 * x[0, :3]\nz[5] = True\nreturn z",
    "overlapping_write": "z = x.copy()\nz[1:] += z[:-1]\nz[None, 0, 0] = 2\nreturn z",
    "fill": "z = x + 0\nnp.fill_diagonal(z, 3)\nw = y * 1\nw.fill(2)\nreturn z, w, x, y",
}


@pytest.mark.parametrize("name", BODIES)
def test_body_agrees_with_python(name, agrees):
    agrees(HEAD + "".join(f"    {line}\n" for line in BODIES[name].split("\n")))


@pytest.mark.parametrize(
    ("imports", "call"),
    [
        ("import numpy", "numpy.exp"),
        ("import numpy as xp", "xp.exp"),
        ("from numpy import exp as e", "e"),
        ("from numpy import *", "exp"),
        ("import numpy.linalg as la", "la.norm"),
        ("import numpy.linalg", "numpy.linalg.norm"),
        ("import tilewright.ops", "tilewright.ops.erf"),
        ("from tilewright.ops import erf", "erf"),
        ("try:\n import numpy as np\nexcept ImportError:\n np = None", "np.exp"),
    ],
)
def test_any_import_spelling_works(imports, call, agrees):
    agrees(f'{imports}\ndef f(x: "f32[3]"): return {call}(x)')


def test_what_the_function_does_not_reach_may_hold_anything():
    source = """
import torch, os
from somewhere import *
N = 4
HUGE = 9**9**9
x = torch.randn(N)
for _ in range(10**12): os.system("false")
class Model(torch.nn.Module): pass
async def serve(): await 1
def f(x: "f32[N]"): return x
def test(): assert f(torch.ones(N))
print(f(x))
test()
if __name__ == "__main__":
    N = 5
"""
    assert read_source(source).graph.inputs[0].shape == (4,)


def test_module_tables_are_read_with_their_later_changes(agrees):
    agrees("""
        import numpy as np
        TABLE = np.zeros(3)
        ALIAS = TABLE
        ALIAS[0] = 5
        SCALES = []
        for n in range(3):
            SCALES.append(n + 0.5)
        def shift(table):
            table += 1
            return len(table)
        COUNT = shift(TABLE)
        GAIN = 1
        def configure():
            global GAIN
            GAIN = 3
        configure()
        def f(x: "f32[3]"):
            return (x + TABLE) * SCALES * GAIN
    """)


def test_derived_sizes_follow_an_override():
    source = 'H, D = 2, 8\nW: int = H * D\ndef f(x: "f32[W, D // 2]"): return x[:H]'
    graph = read_source(source, dims={"H": 3}).graph
    assert (graph.inputs[0].shape, graph.outputs[0].shape) == ((24, 4), (3, 4))


def test_inputs_type_a_file_without_annotations():
    source = "K = 3\ndef f(x, w: 'f32[1]', eps: float = 1e-5): return x @ w + eps"
    program = read_source(source, inputs={"w": "BFloat16[K,2]", "x": "F16[M, K]"}, dims={"M": 7})
    assert program.arguments == ("x", "w")
    assert [str(node.type) for node in program.graph.inputs] == ["f16[7, 3]", "bf16[3, 2]"]


@pytest.mark.parametrize(
    "annotation",
    ["T", "f32[N]", 'Annotated[np.ndarray, "f32[N]"]', 'f"f32[{N}]"', "' float32 [N,] '"],
)
def test_annotation_forms(annotation):
    source = f'N = 3\nT = "f32[N]"\ndef f(x: {annotation}) -> None: return x'
    assert str(read_source(source).graph.inputs[0].type) == "f32[3]"


def test_the_function_is_the_one_that_no_other_calls_or_the_one_named_like_the_file():
    helper = 'def g(x: "f32[2]"): return x\n'
    assert read_source(helper + 'def f(x: "f32[2]"): return g(x)').name == "f"
    assert read_source(helper + 'def f(x: "f32[2]"): return x', file="a/g.py").name == "g"
    assert read_source(helper + "def main(): print(g(1))").name == "g"


PLAIN = '# é\ndef f(x: "f32[2]"):\n    return x + 1\n'


@pytest.mark.parametrize(
    "source",
    [
        "\ufeff" + PLAIN,
        codecs.BOM_UTF8 + PLAIN.encode(),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace("    ", "\t"),
        ("# coding: latin-1\n" + PLAIN).encode("latin-1"),
        "# coding: latin-1\n" + PLAIN,
        PLAIN.replace("x", "renamed"),
    ],
)
def test_encoding_layout_and_names_do_not_change_the_key(source):
    assert read_source(source).graph.key == read_source(PLAIN).graph.key


def test_threads_read_at_once(example):
    source = example.read_text()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(read_source, [source] * 4)) == {read_source(source)}


def test_comments_and_docstrings_cost_no_steps():
    padding = "# a, b\n" * 200 + '"""' + "a, 'b\n" * 200 + '"""\n'
    assert read_source(padding + PLAIN, limits=Limits(steps=50)) == read_source(PLAIN)
