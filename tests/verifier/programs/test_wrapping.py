"""`verify` has integers wrap around, and sees a float64 that is dropped."""

import numpy as np
import pytest

import tilewright

EQUAL = [
    ("i8", "a * b", "(a.astype(np.int32) * b).astype(np.int8)"),
    ("i8", "a * (a + b)", "a * a + a * b"),
    ("i32", "a + b - b", "a"),
    ("i32", "np.where(a > 0, a + b, a - b)", "a + np.where(a > 0, b, -b)"),
    ("i32", "np.maximum(a @ b, 0)", "np.maximum(0, (b * a).sum(dtype=np.int32))"),
]
UNEQUAL = [
    ("i8", "a.astype(np.int32) * b.astype(np.int32)", "(a * b).astype(np.int32)"),
    ("i8", "(a + b).sum()", "a.sum() + b.sum()"),
    ("i8", "np.abs(a) >= 0", "a == a"),
    ("i32", "(a + b) / 2", "a / 2 + b / 2"),
    ("i32", "a + 1 > b + 1", "a > b"),
    ("i32", "(a * b).sum()", "(a.astype(np.int64) * b).sum()"),
]


def verified(dtype, left, right, folder):
    signature = f'a: "{dtype}[16]", b: "{dtype}[16]"'
    source = f"import numpy as np\ndef left({signature}):\n    return {left}\n"
    (path := folder / "pair.py").write_text(
        f"{source}def right({signature}):\n    return {right}\n"
    )
    return tilewright.verify(path)


@pytest.mark.parametrize(("dtype", "left", "right"), EQUAL)
def test_laws_that_survive_wrap_around_are_proved(dtype, left, right, tmp_path):
    assert verified(dtype, left, right, tmp_path).verdict == "proved"


@pytest.mark.parametrize(("dtype", "left", "right"), UNEQUAL)
def test_overflow_gives_a_counterexample_that_numpy_confirms(dtype, left, right, tmp_path):
    answer = verified(dtype, left, right, tmp_path)
    difference, scope = answer.report["difference"], {"np": np, **answer.counterexample}
    for side, text in (("left", left), ("right", right)):
        assert eval(text, scope)[tuple(difference["index"])] == difference[side]
    assert difference["left"] != difference["right"]


def test_dropping_a_float64_is_a_law_of_the_reals_that_is_not_safe(tmp_path):
    variance = "({0} * {0}).mean() - {0}.mean() ** 2"
    left = f"({variance.format('a.astype(np.float64)')}).astype(np.float32)"
    answer = verified("f32", left, variance.format("a"), tmp_path)
    assert (answer.verdict, answer.float_safe) == ("proved", False)
