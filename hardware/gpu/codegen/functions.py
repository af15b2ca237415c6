"""How Triton spells each primitive, and the helpers that it lacks."""

from __future__ import annotations

import re
from typing import NamedTuple

from tilewright.hardware.gpu.target import DTYPES
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import ROUNDED_TO


class Spelling(NamedTuple):
    """`text` has a field for each operand. An `infix` one needs brackets."""

    text: str
    instructions: float = 1
    infix: bool = False


def _infix(sign: str) -> Spelling:
    return Spelling(f"{{}} {sign} {{}}", infix=True)


SPELLINGS = {
    "add": _infix("+"),
    "multiply": _infix("*"),
    "less": _infix("<"),
    "less_equal": _infix("<="),
    "equal": _infix("=="),
    "not_equal": _infix("!="),
    "maximum": Spelling("_maximum({}, {})"),
    "minimum": Spelling("_minimum({}, {})"),
    "where": Spelling("tl.where({}, {}, {})"),
    "isnan": Spelling("_isnan({})"),
    "reciprocal": Spelling("1.0 / {}", 8, infix=True),
    "ratio": Spelling("tl.div_rn({}, {})", 12),
    "sqrt": Spelling("tl.sqrt_rn({})", 12),
    "exp": Spelling("tl.exp({})", 8),
    "log": Spelling("tl.log({})", 24),
    "erf": Spelling("tl.erf({})", 24),
    "sin": Spelling("tl.sin({})", 32),
    "cos": Spelling("tl.cos({})", 32),
    "tanh": Spelling("_tanh({})", 18),
    "power": Spelling("_power({}, {})", 200),
    "floor": Spelling("tl.floor({})", 4),
    "rint": Spelling("_rint({})", 6),
    "residue": Spelling("_residue({}, {})", 400),
    "quotient": Spelling("_quotient({}, {})", 440),
    "to_bool": Spelling("{} != 0", infix=True),
    "to_f8e4m3fn": Spelling("_to_e4m3({})", 4),
    "to_f8e5m2": Spelling("_to_e5m2({})", 6),
    "to_i4": Spelling("({} << 28) >> 28", 2, infix=True),
    "to_u4": Spelling("{} & 15", infix=True),
}
# These are casts, through the dtype if they have one, and else to the kind of their result.
CASTS = {name: dtype for name, dtype in ROUNDED_TO.items() if dtype in DTYPES}
CASTS = {name: dtype for name, dtype in CASTS.items() if name not in SPELLINGS}
CASTS["in_f64"] = DType.F64
PRIMITIVES = frozenset([*SPELLINGS, *CASTS])

# A NaN is INF - INF, since Triton takes a global that is unequal to itself to have changed.
_HELPERS = """
INF = tl.constexpr(float("inf"))

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)

@triton.jit
def _maximum(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)

@triton.jit
def _minimum(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)

@triton.jit
def _largest(x, axis: tl.constexpr):
    if INTERPRETED:  # which would call _maximum for each element
        return tl.where(tl.sum((x != x).to(tl.int32), axis) > 0, INF - INF, tl.max(x, axis))
    else:  # tl.max drops a NaN
        return tl.reduce(x, axis, _maximum)

@triton.jit
def _smallest(x, axis: tl.constexpr):
    return _largest(x * -1.0, axis) * -1.0

@triton.jit
def _isnan(x):
    return x != x

@triton.jit
def _instruction(text: tl.constexpr, x):
    return tl.inline_asm_elementwise(text, "=f,f", [x], tl.float32, is_pure=True, pack=1)

@triton.jit
def _flushing_exp(x):
    if INTERPRETED:
        return tl.exp(x)
    else:  # a result below 1e-38 is 0, which halves the instructions
        return _instruction("ex2.approx.ftz.f32 $0, $1;", x * 1.442695041)

@triton.jit
def _tanh(x):
    square = tl.minimum(x * x, 81.0)
    p = tl.fma(tl.fma(square, 1.3428308e-8, 2.066425e-5), square, 0.0034990343)
    q = tl.fma(tl.fma(square, 7.8073003e-7, 0.00032912014), square, 0.02589021)
    p = tl.fma(tl.fma(p, square, 0.13383968), square, 1.0)
    q = tl.fma(tl.fma(q, square, 0.4671729), square, 1.0)
    if INTERPRETED:
        inverse = 1.0 / q
    else:  # q is near 1, so it needs no scaling
        inverse = _instruction("rcp.approx.ftz.f32 $0, $1;", q)
    return _minimum(_maximum(x * p * inverse, -1.0), 1.0)

@triton.jit
def _rint(x):
    # From here on floats are whole, so adding it rounds, with ties to even.
    whole: tl.constexpr = 2.0**x.dtype.fp_mantissa_width
    size = (tl.abs(x) + whole) - whole
    return tl.where(tl.abs(x) < whole, tl.where(x < 0, size * -1.0, size), x)

@triton.jit
def _power(a, b):
    size = tl.exp(tl.log(tl.abs(a).to(tl.float64)) * b.to(tl.float64)).to(tl.float32)
    size = tl.where((b == 0) | ((tl.abs(a) == 1) & (b == b)) | (a == 1), 1.0, size)
    whole = tl.floor(b) == b
    flips = whole & (tl.floor(b * 0.5) != b * 0.5) & (a.to(tl.int32, bitcast=True) < 0)
    return tl.where((a < 0) & (a > -INF) & ~whole, INF - INF, tl.where(flips, size * -1.0, size))

@triton.jit
def _remainder(a, b):
    # Each step is exact, and takes 52 bits off the quotient.
    rest, b = tl.broadcast(a.to(tl.float64), b.to(tl.float64))
    for _ in tl.static_range(6):
        whole = tl.floor(tl.abs(rest / b))
        less = tl.fma(tl.where(rest < 0, whole, -whole), tl.abs(b), rest)
        rest = tl.where(whole == 0, rest, less)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))

@triton.jit
def _residue(a, b):
    rest, below = _remainder(a, b)
    return tl.where(below, rest + b, rest).to(a.dtype)

@triton.jit
def _quotient(a, b):
    rest, below = _remainder(a, b)
    whole = _rint((a - rest) / b) - below.to(tl.float64)
    return tl.where(b == 0, a / b, whole.to(a.dtype))

@triton.jit
def _to_e4m3(x):
    # The instruction saturates, where NumPy overflows.
    return tl.where(tl.abs(x) > 464.0, INF - INF, x).to(tl.float8e4nv)

@triton.jit
def _to_e5m2(x):
    bits = x.to(tl.float8e5).to(tl.uint8, bitcast=True)
    bits = tl.where(tl.abs(x) >= 61440.0, (bits & 0x80) | 0x7C, bits)
    return bits.to(tl.float8e5, bitcast=True)

@triton.jit
def _row(pick, rows, used, stray_ptr):
    outside = (pick < -rows) | (pick >= rows)
    reported = outside & used
    tl.store(stray_ptr + reported.to(tl.int32) * 0, 1, mask=reported)
    return tl.where(outside, 0, tl.where(pick < 0, pick + rows, pick))

def _require_tensor(tensor, name, rank):
    if not isinstance(tensor, torch.Tensor) or tensor.ndim != rank:
        raise ValueError(f"{name} must be a torch tensor with {rank} axes")

def _dense(tensor, name, dtype, shape, device):
    if tensor.dtype != dtype or tensor.shape != shape or tensor.device != device:
        found = f"{tensor.dtype} {[*tensor.shape]} on {tensor.device}"
        raise ValueError(f"{name} must be {dtype} {[*shape]} on {device}, not {found}")
    if tensor.is_contiguous() and not (tensor.data_ptr() % 16 or tensor.is_neg()):
        return tensor
    return torch.empty(shape, dtype=dtype, device=device).copy_(tensor)

def _end(tensor):
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr() + (last + 1) * tensor.element_size()

def _overlap(one, other):
    return one.data_ptr() < _end(other) and other.data_ptr() < _end(one)

def _apart(tensor, updated):
    return tensor.clone() if _overlap(tensor, updated) else tensor

def _updating(tensor, name, *others):
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} is updated in place, so call this under torch.no_grad()")
    repeats = any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride()))
    if repeats or any(_overlap(tensor, other) for other in others):
        raise ValueError(f"{name} is updated in place, so it needs memory of its own")
    torch.autograd.graph.increment_version(tensor)

def _require_size(size, name, low, high):
    if not low <= size <= high:
        raise ValueError(f"{name} is {size}, but the kernel is proved from {low} to {high}")

def _require_none(outside):
    if outside.any():
        raise IndexError("an index is out of bounds")
"""
HELPERS = {
    re.findall(r"^(?:def )?(\w+)", text, re.MULTILINE)[0]: text
    for text in _HELPERS.strip().split("\n\n")
}


def helpers_for(text: str) -> list[str]:
    """Those that it uses, directly or not, in their order."""
    used = {*re.findall(r"\w+", text)}
    for name in reversed(HELPERS):
        used.update(re.findall(r"\w+", HELPERS[name]) if name in used else ())
    return [helper for name, helper in HELPERS.items() if name in used]
