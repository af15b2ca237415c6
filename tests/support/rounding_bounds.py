"""A program's own rounding bound, from running its source under NumPy. It uses none of the product.

Each array is kept three times: as NumPy computes it in the program's dtypes, in float64, and as a
bound on the gap between a right result and that. An input has a bound of 0, each step adds one
rounding of its result, and a sum adds one rounding of each term. A rounding or comparison must go
NumPy's way if only `+ - * /` and choices lead to it. Otherwise it is free where its operand's bound
reaches across the jump."""

import ml_dtypes
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

MULTIPLE = 8  # of the bound, within which every element must be

_JUMPS = "floor ceil rint sign less less_equal greater greater_equal equal not_equal floor_divide"
_SELECTING = "negative absolute maximum minimum"
_BASIC = "add subtract multiply divide"


def _rounding(size, dtype):
    if dtype.kind in "biu":
        return np.zeros_like(size)
    info = ml_dtypes.finfo(dtype)
    return size * float(info.eps) + float(info.smallest_subnormal)


class Bounded(NDArrayOperatorsMixin):
    """It is `plain` if every library gives it the same bits."""

    def __init__(self, stored, value=None, bound=0.0, plain=True):
        self.stored, self.plain = np.asarray(stored), plain
        self.value = np.asarray(self.stored if value is None else value, np.float64)
        sound = np.isfinite(self.stored.astype(np.float64) + self.value + bound)
        self.bound = np.where(sound, bound, np.inf)

    @property
    def ends(self):
        return self.value - MULTIPLE * self.bound, self.value + MULTIPLE * self.bound

    def moved(self, function):
        return Bounded(*map(function, (self.stored, self.value, self.bound)), self.plain)

    @property
    def T(self):
        return self.moved(np.transpose)

    def __getitem__(self, index):
        return self.moved(lambda array: array[index])

    def astype(self, dtype):
        stored = self.stored.astype(dtype)
        if np.array_equal(stored, self.stored, equal_nan=True) and not self.bound.any():
            return Bounded(stored, self.value, 0.0, self.plain)
        rounding = _rounding(np.abs(self.value), stored.dtype)
        return Bounded(stored, self.value, self.bound + rounding, self.plain)

    def _summed(self, function, **options):
        stored = function(self.stored.astype(np.float32), **options).astype(self.stored.dtype)
        own = self.bound + _rounding(np.abs(self.value), stored.dtype)
        value, bound = function(self.value, **options), function(own, **options)
        return Bounded(stored, value, bound + _rounding(np.abs(value), stored.dtype), False)

    def sum(self, **options):
        return self._summed(np.sum, **options)

    def mean(self, **options):
        return self._summed(np.mean, **options)

    def cumsum(self, **options):
        """Each partial sum is rounded."""
        found = self._summed(np.cumsum, **options)
        partial = np.cumsum(_rounding(np.abs(found.value), np.dtype(np.float32)), **options)
        return Bounded(found.stored, found.value, found.bound + partial, False)

    def max(self, **options):
        return self.moved(lambda array: array.max(**options))

    def __array_function__(self, function, types, arguments, options):
        if function is not np.where:
            return NotImplemented
        test, *given = arguments
        stored = np.where(test.stored, *(getattr(one, "stored", one) for one in given))
        yes, no = (_operand(one, stored.dtype) for one in given)
        value = np.where(test.value, yes.value, no.value)
        bound = np.where(test.bound > 0, np.inf, np.where(test.value, yes.bound, no.bound))
        return Bounded(stored, value, bound, test.plain and yes.plain and no.plain)

    def __array_ufunc__(self, ufunc, method, *given):
        name, arrays = ufunc.__name__, [getattr(one, "stored", one) for one in given]
        stored = ufunc(*arrays)
        dtype = next(
            a.dtype for a in (stored, *arrays) if hasattr(a, "dtype") and a.dtype.kind != "b"
        )
        operands = [_operand(one, dtype) for one in given]
        plain = all(one.plain for one in operands)
        if name == "matmul":
            return _product(*operands)
        if name in (*_JUMPS.split(), "remainder"):
            return _jump(ufunc, stored, operands, plain)
        value = ufunc(*(one.value for one in operands))
        bound = np.max([np.abs(c - value) for c in _corners(ufunc, operands)], axis=0) / MULTIPLE
        if name == "divide":
            bound = np.where(np.sign(operands[1].ends).prod(axis=0) > 0, bound, np.inf)
        if name in _SELECTING.split():
            bound = np.max(np.broadcast_arrays(*(one.bound for one in operands)), axis=0)
            return Bounded(stored, value, bound, plain)
        plain &= name in _BASIC.split()
        return Bounded(stored, value, bound + _rounding(np.abs(value), stored.dtype), plain)


def _operand(given, dtype):
    """A Python number may be rounded to the dtype that it meets."""
    if isinstance(given, Bounded):
        return given
    stored = np.asarray(given, np.float64).astype(dtype)
    return Bounded(stored, given, abs(float(stored) - given))


def _corners(function, operands):
    first, *rest = (one.ends for one in operands)
    if not rest:
        return [function(np.maximum(end, 0) if function is np.sqrt else end) for end in first]
    return [function(one, other) for one in first for other in rest[0]]


def _jump(ufunc, stored, operands, plain):
    if plain:
        return Bounded(stored)
    steps = np.floor_divide if ufunc is np.remainder else ufunc
    steps = np.less if ufunc in (np.equal, np.not_equal) else steps
    value = ufunc(*(one.value for one in operands))
    corners = _corners(steps, operands)
    sure = np.all([corner == corners[0] for corner in corners], axis=0)
    sure &= np.isfinite(sum(one.bound for one in operands))
    if ufunc in (np.equal, np.not_equal):
        sure &= operands[0].value != operands[1].value
    bound = np.zeros(np.shape(value))
    if ufunc is np.remainder:
        bound = operands[0].bound + (np.abs(corners[0]) + 1) * operands[1].bound
    if ufunc in (np.remainder, np.floor_divide):
        bound = bound + _rounding(np.abs(value), stored.dtype)
    return Bounded(stored, value, np.where(sure, bound, np.inf), False)


def _product(left, right):
    dtype = np.float32 if left.stored.dtype != right.stored.dtype else left.stored.dtype
    stored = (left.stored.astype(np.float32) @ right.stored.astype(np.float32)).astype(dtype)
    a, b = np.abs(left.value), np.abs(right.value)
    carried = left.bound @ b + a @ right.bound + MULTIPLE * (left.bound @ right.bound)
    rounding = _rounding(a @ b, stored.dtype) + _rounding(0.0, stored.dtype) * a.shape[-1]
    return Bounded(stored, left.value @ right.value, carried + rounding, False)


def excesses(function, arrays, results):
    """For each element that the source computes with a finite bound, the result's error as a
    multiple of that bound."""
    with np.errstate(all="ignore"):
        wanted = function(*map(Bounded, arrays))
        pairs = (
            zip(wanted, results, strict=True) if isinstance(wanted, tuple) else [(wanted, results)]
        )
        found = []
        for one, result in pairs:
            judged = (
                np.abs(one.value) + MULTIPLE * one.bound < ml_dtypes.finfo(one.stored.dtype).max
            )
            error = np.abs(np.asarray(result, np.float64) - one.value)
            ratio = np.nan_to_num(error / one.bound, nan=np.inf, posinf=np.inf)
            found.append(np.where(error == 0, 0, ratio)[judged])
    return np.concatenate(found)
