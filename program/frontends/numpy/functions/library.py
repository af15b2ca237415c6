"""Looking up the library's functions, methods and attributes, and calling them."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from types import MappingProxyType

from tilewright.program.builders.movement import reshape
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.convert import as_integer, as_node
from tilewright.program.frontends.numpy.functions import (
    convolutions,
    creation,
    differentiating,
    indexing,
    joining,
    linear,
    reductions,
    shaping,
    standard,
    ufuncs,
)
from tilewright.program.frontends.numpy.functions.operations import (
    admitted,
    compare,
    plain,
    set_item,
)
from tilewright.program.frontends.numpy.functions.registry import Reading, Table
from tilewright.program.frontends.numpy.functions.updating import overwritten
from tilewright.program.frontends.numpy.values import (
    Builtin,
    Imported,
    Partial,
    Real,
    Record,
    Tensor,
    Value,
    describe,
    expected,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.sizes import Size
from tilewright.program.spelling import listing, suggestion

_PARTS = (
    differentiating,
    standard,
    ufuncs,
    reductions,
    linear,
    shaping,
    joining,
    creation,
    indexing,
    convolutions,
)
LIBRARY = MappingProxyType({name: v for part in _PARTS for name, v in part.TABLE.items()})

_METHODS = Table("")
_AS_FUNCTIONS = """all any argmax argmin argsort astype clip copy cumsum diagonal dot max mean min
    prod ravel repeat round squeeze std sum swapaxes take trace var"""
_METHODS.update({f"ndarray.{name}": LIBRARY[f"numpy.{name}"] for name in _AS_FUNCTIONS.split()})
_METHODS.define("ndarray.flatten")(shaping.ravel)
_METHODS.define("ndarray.item")(lambda a: reshape(as_node(a), ()))
_METHODS.define("ndarray.fill")(lambda reading, a, value: set_item(reading.budget, a, ..., value))
_METHODS.define("list.append")(lambda items, item: items.append(item))
_METHODS.define("list.extend")(lambda reading, items, more: items.extend([*reading.iterate(more)]))
_METHODS.define("list.insert")(lambda items, at, item: items.insert(as_integer(at), item))
_METHODS.define("list.pop")(lambda items, at=-1: items.pop(as_integer(at)))
_METHODS.define("list.reverse")(lambda items: items.reverse())
_METHODS.define("list.copy")(lambda reading, items: list(reading.iterate(items)))
_METHODS.define("dict.keys")(lambda reading, entries: tuple(reading.iterate(entries)))
_METHODS.define("dict.values")(lambda reading, d: tuple(d[key] for key in reading.iterate(d)))
_METHODS.define("dict.items")(lambda reading, d: tuple((k, d[k]) for k in reading.iterate(d)))
_PROPERTIES = {"shape": "shape", "ndim": "ndim", "size": "size", "T": "transpose"}
_PROPERTIES |= {"mT": "matrix_transpose"}


@_METHODS.define("ndarray.reshape", views=True)
def _reshape(a: Value, *shape: Value, order: Value = "C") -> Node:
    return shaping.reshape(a, shape[0] if len(shape) == 1 else shape, order)


@_METHODS.define("ndarray.transpose", views=True)
def _transpose(a: Value, *axes: Value) -> Node:
    return shaping.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@_METHODS.define("dict.get")
def _get(reading: Reading, entries: Value, key: Value, default: Value = None, /) -> Value:
    return entries.get(plain(reading.budget, key, hashable=True), default)


@_METHODS.define("list.index tuple.index")
def _index(reading: Reading, items: Value, item: Value, /) -> Value:
    return [
        compare(reading.budget, ast.Eq(), item, other) for other in plain(reading.budget, items)
    ].index(True)


def imported(name: str) -> Value:
    return LIBRARY[name] if name in LIBRARY else Imported(name)


def attribute(reading: Reading, value: Value, name: str) -> Value:
    if isinstance(value, Imported | Builtin):
        return imported(f"{value.name}.{name}"[:200])
    is_array = isinstance(value, Tensor | Real | int | Size)
    if is_array and name in _PROPERTIES:
        return call(reading, LIBRARY[f"numpy.{_PROPERTIES[name]}"], [value], {})
    kind = "ndarray" if is_array else type(value).__name__
    if method := _METHODS.get(f"{kind}.{name}"):
        return Partial(method, (value,))
    if name in (fields := _fields(value)):
        return fields[name]
    methods = [known.partition(".")[2] for known in _METHODS if known.startswith(f"{kind}.")]
    hint = suggestion(name, [*methods, *fields, *(_PROPERTIES if is_array else ())])
    cause = f"`.{name}` of {describe(value)} is not supported"
    raise InputError("unsupported", cause, f"{hint}See docs/reference/programs.md for what is.")


def _fields(value: Value) -> dict[str, Value]:
    if isinstance(value, Tensor | Real):
        return {"dtype": value.node.dtype}
    if isinstance(value, DType):
        return {"type": value}
    if isinstance(value, slice | range):
        return {"start": value.start, "stop": value.stop, "step": value.step}
    return value.fields if isinstance(value, Record) else {}


def not_callable(value: Value) -> InputError:
    if not isinstance(value, Imported):
        return expected("a function", value)
    module, _, name = value.name.rpartition(".")
    siblings = [known.rpartition(".")[2] for known in LIBRARY if known.rpartition(".")[0] == module]
    remedy = (
        f"{suggestion(name, siblings)}See docs/reference/programs.md for the functions that are."
    )
    if value.name.startswith("numpy.random."):
        remedy = "Pass the random values in as an argument."
    return InputError("unsupported_function", f"`{value.name}` is not supported", remedy)


@functools.cache
def _signature(function: Callable[..., Value]) -> tuple[inspect.Signature, bool]:
    """The parameters that a program sees, and whether the reading goes before them."""
    parameters = list(inspect.signature(function).parameters.values())
    takes_reading = bool(parameters) and parameters[0].name == "reading"
    return inspect.Signature(parameters[takes_reading:]), takes_reading


def call(
    reading: Reading, builtin: Builtin, arguments: list[Value], keywords: dict[str, Value]
) -> Value:
    out = keywords.pop("out", None) if builtin.name.startswith("numpy.") else None
    signature, takes_reading = _signature(builtin.function)
    try:
        result = builtin.function(*[reading] * takes_reading, *arguments, **keywords)
    except InputError:
        raise
    except (TypeError, ValueError, ArithmeticError, LookupError) as error:
        raise _misuse(builtin.name, signature, keywords, error) from None
    if out is None:
        return _adopted(reading, result, _viewed(builtin, [*arguments, *keywords.values()]))
    if not isinstance(out, Tensor):
        raise expected("a tensor for `out`", out)
    out.write(reading.budget.admit(overwritten(out.node, as_node(result))))
    return out


def _misuse(
    name: str, signature: inspect.Signature, keywords: dict[str, Value], error: Exception
) -> InputError:
    known = signature.parameters
    remedy = f"It takes: {listing(known) or 'nothing'}."
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in known.values()):
        for keyword in keywords.keys() - known.keys():
            cause = f"the argument `{keyword}` of `{name}` is not supported"
            return InputError("unsupported_argument", cause, suggestion(keyword, known) + remedy)
    reason = str(error).rpartition("() ")[2][:200]
    return InputError("bad_argument", f"cannot call `{name}` like this: {reason}", remedy)


def _viewed(builtin: Builtin, arguments: list[Value]) -> Tensor | None:
    """The tensor whose memory the result may share: the first that a viewing function got."""
    tensors = [value for value in arguments if isinstance(value, Tensor)] if builtin.views else []
    return tensors[0] if tensors else None


def _adopted(reading: Reading, result: Value, base: Tensor | None) -> Value:
    if isinstance(result, list | tuple) and result and isinstance(result[0], Node):
        reading.budget.spend(len(result))
        return type(result)(_adopted(reading, node, base) for node in result)
    if base and isinstance(result, Node):
        return Tensor(reading.budget.admit(result), base.memory)
    return admitted(reading.budget, result)
