"""A whole model: a program whose last inputs are weights, with the names that its file gave it."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import EXTENSIONS, Array
from tilewright.program.ir.graph import Node, Program


class Port(NamedTuple):
    """An input or output as the file declares it. `name` is any text. `dtype` is a NumPy name,
    and may be narrower than the graph's: `int16` is carried as `i32`."""

    name: str
    dtype: str

    @property
    def numpy(self) -> np.dtype[Any]:
        return EXTENSIONS[self.dtype].numpy if self.dtype in EXTENSIONS else np.dtype(self.dtype)


def in_dtype(array: Array, port: Port) -> Array:
    """Floats are rounded to the port's dtype. Integers and truths must fit it as they are."""
    with np.errstate(all="ignore"):
        converted = array.astype(port.numpy, copy=False)
        if "float" in port.dtype or converted is array:
            return converted
        changed = converted.astype(np.int8) != array if "int4" in port.dtype else converted != array
        if array.dtype.kind not in "biu" and port.numpy.kind in "iu":
            changed |= array.astype(np.float64) >= np.iinfo(port.numpy).max + 1  # it may saturate
    if changed.any():
        cause = f"{port.name} holds {array[changed].flat[0]}, which {port.dtype} cannot hold"
        remedy = "Convert the array yourself if that is meant, or declare a dtype that holds it."
        raise InputError("bad_array", cause, remedy)
    return converted


class Origin(NamedTuple):
    """The node of the file that a graph node was made for. `name` is any text."""

    name: str
    op_type: str

    def __str__(self) -> str:
        return f"{self.op_type} `{self.name}`" if self.name else self.op_type


@dataclass(frozen=True, eq=False)
class Model:
    """The graph's inputs are `inputs` and then the weights, which are keyed by position.

    A weight has its input's shape and dtype. It is read-only, and may be mapped from a file,
    transposed or broadcast. Equal nodes are one node, whose origin is the first that made it.
    The functions in `unrounded` take a number as a float32 even beside a half-width tensor."""

    program: Program
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    weights: Mapping[int, Array]
    origins: Mapping[Node, Origin]
    unrounded: frozenset[str] = frozenset()

    def arguments(self, inputs: Sequence[Array]) -> list[Array]:
        """A value for each input of the graph."""
        return [*inputs, *(self.weights[position] for position in sorted(self.weights))]


def as_model(program: Program) -> Model:
    """The program as a model without weights."""
    graph = program.graph
    inputs = map(Port, program.arguments, (node.dtype.numpy_name for node in graph.inputs))
    outputs = (Port(f"result{n}", node.dtype.numpy_name) for n, node in enumerate(graph.outputs))
    return Model(program, tuple(inputs), tuple(outputs), {}, {})


def identifiers(names: Iterable[str], fallback: str) -> list[str]:
    """Distinct Python identifiers that resemble the names."""
    found: dict[str, None] = {}
    for name in names:
        word = re.sub(r"\W+", "_", str(name), flags=re.ASCII).strip("_")[:60] or fallback
        word = f"{fallback}_{word}" if word[0].isdigit() or keyword.iskeyword(word) else word
        while word in found:
            word = f"{word}_{len(found)}"
        found[word] = None
    return list(found)


def model_name(file: str) -> str:
    """The name of the program in that file."""
    return identifiers([PurePath(file).stem], "model")[0]
