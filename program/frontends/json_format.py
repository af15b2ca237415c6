"""The JSON graph's format: one model for each operation, which also knows how to build it."""

from __future__ import annotations

from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo

from tilewright.program.builders import arithmetic, contractions, lookups, movement
from tilewright.program.builders.arithmetic import cast, filled
from tilewright.program.builders.movement import constant, coordinates, view
from tilewright.program.errors import InputError
from tilewright.program.ir import operators as ops
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.functions import FUNCTIONS, SYMBOLS
from tilewright.program.ir.graph import Node
from tilewright.program.ir.ranges import parse_size
from tilewright.program.spelling import parse_dtype

if TYPE_CHECKING:
    FunctionName = str
else:
    FunctionName = Literal[tuple(FUNCTIONS)]

_EXACT = r"^([-+]?(\d{1,400}(/\d{1,400})?|(\d{1,400}\.?\d{0,400}|\.\d{1,400})([eE][-+]?\d{1,3})?)"
_EXACT += r"|-?(pi|inf)|nan)$"
Integer = Annotated[int, Field(ge=-(2**63), le=2**63)]
Integers = Annotated[list[Integer], Field(max_length=64)]


def _read_size(text: str, info: ValidationInfo) -> int:
    return parse_size(text, info.context or {})


if TYPE_CHECKING:
    Formula = int
else:
    Formula = Annotated[
        str,
        Field(max_length=1000, description="Arithmetic on `dims`.", examples=["past + new"]),
        AfterValidator(_read_size),
    ]

Position = Integer | Formula
Length = Annotated[int, Field(ge=1, le=2**63)] | Formula
Sizes = Annotated[list[Length], Field(max_length=64)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
DTypeName = Annotated[str, Field(examples=["f32", "f16", "bf16", "i8", "u4", "i32", "i64", "bool"])]
Operand = Annotated[Name | int | float, Field(description="An earlier name, or a number.")]
One = Annotated[list[Operand], Field(min_length=1, max_length=1)]
Two = Annotated[list[Operand], Field(min_length=2, max_length=2)]
Several = Annotated[list[Operand], Field(min_length=1)]
Reduction = Literal["add", "maximum", "minimum"]


def _any_dtype(name: str) -> DType:
    return DType(name) if name in (DType.INT, DType.REAL, DType.F64) else parse_dtype(name)


def exact_number(value: str | float) -> Node:
    """A number with the value of its shortest decimal, and no stored dtype."""
    text = str(value)
    if text.removeprefix("-") in SYMBOLS:
        symbol = constant(text.removeprefix("-"))
        return arithmetic.elementwise("negative", symbol) if text[0] == "-" else symbol
    try:
        float(fraction := Fraction(text))
    except ArithmeticError:
        cause = f"`{text[:40]}` is not a number that a float can hold"
        raise InputError("bad_graph", cause, 'Use a smaller one, or "inf".') from None
    return constant(int(fraction) if text.lstrip("+-").isdigit() else fraction)


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)


class JsonNode(Model):
    name: Name = Field(description="What later nodes and the outputs call the result.")
    operands: list[Operand] = Field(default=[], max_length=0)

    def operator(self) -> ops.Operator | None:
        """The operator that the node spells out, unless it is a shorthand."""
        return None

    def build(self, *operands: Node) -> Node:
        """The node's result in the form that the NumPy reader gives it."""
        operator = self.operator()
        assert operator is not None
        return Node(operator, operands)


class Constant(JsonNode):
    """An exact scalar. Without a dtype it takes that of whatever it is combined with."""

    op: Literal["constant"]
    value: Annotated[str, Field(pattern=_EXACT, examples=["1/3", "1e-6", "-inf"])] | int | float
    dtype: DTypeName | None = None

    def operator(self) -> ops.Operator | None:
        known = exact_number(self.value).operator
        if self.dtype is None or not isinstance(known, ops.Constant):
            return None
        return ops.Constant(known.value, _any_dtype(self.dtype))

    def build(self, *operands: Node) -> Node:
        node = exact_number(self.value)
        return node if self.dtype is None else arithmetic.cast(node, _any_dtype(self.dtype))


class Iota(JsonNode):
    """The vector 0, 1, ..., extent - 1."""

    op: Literal["iota"]
    extent: Length

    def operator(self) -> ops.Operator:
        return ops.Iota(self.extent)


class Map(JsonNode):
    """An elementwise function. The operands broadcast as in NumPy."""

    op: FunctionName
    operands: Several = Field(max_length=3)

    def operator(self) -> ops.Operator:
        return ops.Map(self.op)

    def build(self, *operands: Node) -> Node:
        if self.op == "power" and len(operands) == 2:
            return arithmetic.power(arithmetic.as_float(operands[0]), operands[1])
        return arithmetic.elementwise(self.op, *operands)


class Cast(JsonNode):
    """The operand in another dtype."""

    op: Literal["cast"]
    operands: One
    dtype: DTypeName

    def operator(self) -> ops.Cast:
        return ops.Cast(_any_dtype(self.dtype))

    def build(self, *operands: Node) -> Node:
        return arithmetic.cast(operands[0], self.operator().dtype)


class Reduce(JsonNode):
    """A reduction along some axes, or along all if none are given."""

    op: Literal["sum", "max", "min", "mean"]
    operands: One
    axes: Integers | None = None
    keepdims: bool = False

    @property
    def function(self) -> str:
        return {"max": "maximum", "min": "minimum"}.get(self.op, "add")

    def operator(self) -> ops.Operator | None:
        shorthand = self.keepdims or self.op == "mean"
        if shorthand or self.axes is None:
            return None
        return ops.Reduce(self.function, tuple(self.axes))

    def build(self, *operands: Node) -> Node:
        rank = len(operands[0].shape)
        axes = movement.axes_of(range(rank) if self.axes is None else self.axes, rank)
        if self.op == "mean":
            result = arithmetic.mean(operands[0], axes)
        else:
            result = arithmetic.reduce(self.function, operands[0], axes)
        return movement.expand(result, axes) if self.keepdims else result


class Scan(JsonNode):
    """The running sum, maximum or minimum along an axis."""

    op: Literal["scan"]
    operands: One
    axis: Integer
    function: Reduction = "add"

    def build(self, *operands: Node) -> Node:
        axis = movement.axis_of(self.axis, len(operands[0].shape))
        return Node(ops.Scan(self.function, axis), operands)


class LinearScan(JsonNode):
    """`h[t] = a[t] * h[t - 1] + b[t]` along an axis, from `h = 0`. The operands broadcast."""

    op: Literal["linear_scan"]
    operands: Two
    axis: Integer = -1

    def build(self, *operands: Node) -> Node:
        return arithmetic.linear_scan(operands[0], operands[1], self.axis)


class Matmul(JsonNode):
    """NumPy's `@`."""

    op: Literal["matmul"]
    operands: Two

    def build(self, *operands: Node) -> Node:
        return contractions.matmul(*operands)


class Einsum(JsonNode):
    """NumPy's `einsum`."""

    op: Literal["einsum"]
    operands: Several
    subscripts: str = Field(max_length=1000, examples=["bik,kj->bij"])

    def build(self, *operands: Node) -> Node:
        return contractions.einsum(self.subscripts, operands)


class Contract(JsonNode):
    """An einsum of two operands, with a number for the label of each axis."""

    op: Literal["contract"]
    operands: Two
    left: Integers
    right: Integers
    result: Integers

    def operator(self) -> ops.Contract:
        return ops.Contract(tuple(self.left), tuple(self.right), tuple(self.result))

    def build(self, *operands: Node) -> Node:
        labels = self.operator()
        labels.infer(*(operand.type for operand in operands))
        factors = map(contractions.Factor, operands, (labels.left, labels.right))
        return contractions.product(list(factors), labels.result)


class View(JsonNode):
    """Element `i` is the operand's `starts[d] + sum(steps[d][a] * i[a])` along each axis `d`."""

    op: Literal["view"]
    operands: One
    shape: Sizes
    starts: Annotated[list[Position], Field(max_length=64)]
    steps: list[Integers]

    def operator(self) -> ops.View:
        return ops.View(tuple(self.shape), tuple(self.starts), tuple(map(tuple, self.steps)))

    def build(self, *operands: Node) -> Node:
        operator = self.operator()
        operator.infer(operands[0].type)
        return view(operands[0], operator.shape, operator.source(coordinates(len(self.shape))))


class Transpose(JsonNode):
    """Axis `a` of the result is axis `axes[a]` of the operand. The default reverses them."""

    op: Literal["transpose"]
    operands: One
    axes: Integers | None = None

    def build(self, *operands: Node) -> Node:
        rank = len(operands[0].shape)
        order = range(rank)[::-1] if self.axes is None else self.axes
        return movement.permute(operands[0], movement.axes_of(order, rank))


class Broadcast(JsonNode):
    """NumPy's `broadcast_to`."""

    op: Literal["broadcast"]
    operands: One
    shape: Sizes

    def build(self, *operands: Node) -> Node:
        return movement.broadcast(operands[0], tuple(self.shape))


class Slice(JsonNode):
    """Python's `start:stop:step` along one axis."""

    op: Literal["slice"]
    operands: One
    axis: Integer
    start: Position | None = None
    stop: Position | None = None
    step: Integer = 1

    def build(self, *operands: Node) -> Node:
        if self.step == 0:
            raise InputError("bad_graph", "the step is zero", "Give another step.")
        axis = movement.axis_of(self.axis, len(operands[0].shape))
        run = movement.Run.sliced(operands[0].shape[axis], slice(self.start, self.stop, self.step))
        return movement.select(operands[0], axis, run)


class Reshape(JsonNode):
    """The same elements, in row-major order, in another shape."""

    op: Literal["reshape"]
    operands: One
    shape: Sizes

    def operator(self) -> ops.Operator:
        return ops.Reshape(tuple(self.shape))

    def build(self, *operands: Node) -> Node:
        return movement.reshape(operands[0], tuple(self.shape))


class Pad(JsonNode):
    """Surround the first operand with the second, a scalar: `[before, after]` for each axis."""

    op: Literal["pad"]
    operands: Two
    widths: list[Annotated[list[Position], Field(min_length=2, max_length=2)]] = Field(
        max_length=64
    )

    def operator(self) -> ops.Operator:
        return ops.Pad(tuple((before, after) for before, after in self.widths))


class Concatenate(JsonNode):
    """NumPy's `concatenate`."""

    op: Literal["concatenate"]
    operands: Several
    axis: Integer

    def build(self, *operands: Node) -> Node:
        return Node(ops.Concatenate(movement.axis_of(self.axis, len(operands[0].shape))), operands)


class Gather(JsonNode):
    """NumPy's `take` of a table and integer indices."""

    op: Literal["gather"]
    operands: Two
    axis: Integer
    batch: int = Field(0, ge=0, le=64, description="Axes from `axis` on that the indices share.")
    span: int = Field(1, ge=1, le=64, description="The next axes, which are indexed as one.")

    def build(self, *operands: Node) -> Node:
        axis = movement.axis_of(self.axis, len(operands[0].shape))
        return Node(ops.Gather(axis, self.batch, self.span), operands)


class Scatter(JsonNode):
    """A table, with values in the rows that integer indices of 0 or more name."""

    op: Literal["scatter"]
    operands: Several
    axis: int = Field(ge=0, le=64)
    span: int = Field(1, ge=1, le=64, description="Axes from `axis` on that are indexed as one.")
    function: Literal["replace", "add"] = "replace"

    def operator(self) -> ops.Operator:
        return ops.Scatter(self.axis, self.span, self.function)


class ScatterAdd(JsonNode):
    """The transpose of `gather`: sums values into the `extent` rows that integer indices name."""

    op: Literal["scatter_add"]
    operands: Two
    axis: int = Field(ge=0, le=64)
    extent: Length

    def build(self, *operands: Node) -> Node:
        values, picks = operands
        end, dtype = self.axis + len(picks.shape), promote(values.dtype, DType.INT)
        zeros = filled(0, dtype, (*values.shape[: self.axis], self.extent, *values.shape[end:]))
        Node(ops.Gather(self.axis), (zeros, picks))  # which checks the axis and the indices
        rows = lookups.flat_rows([picks], [self.extent], self.extent)
        return Node(ops.Scatter(self.axis, 1, "add"), (zeros, cast(values, dtype), rows))


class Overwrite(JsonNode):
    """The second operand, as an output in the memory of the first, which is an input."""

    op: Literal["overwrite"]
    operands: Two

    def operator(self) -> ops.Operator:
        return ops.Overwrite()


AnyNode = Annotated[
    Constant
    | Iota
    | Map
    | Cast
    | Reduce
    | Scan
    | LinearScan
    | Matmul
    | Einsum
    | Contract
    | View
    | Transpose
    | Broadcast
    | Slice
    | Reshape
    | Pad
    | Concatenate
    | Gather
    | Scatter
    | ScatterAdd
    | Overwrite,
    Field(discriminator="op"),
]


class Argument(Model):
    """An input tensor. An empty shape is a scalar."""

    name: Name = Field(description="A Python identifier.")
    dtype: DTypeName
    shape: Sizes


class Document(Model):
    """A tensor program for Tilewright. Each node may use the inputs and the nodes before it."""

    model_config = ConfigDict(title="Tilewright graph")

    dialect: str | None = Field(None, alias="$schema")
    version: Literal[1]
    name: Name = Field("program", description="A Python identifier: the kernel's name.")
    dims: dict[Name, Integer | str] = Field(
        {},
        description="Named sizes: integers, or ranges to be left to run time.",
        examples=[{"M": "1:4096"}],
    )
    inputs: list[Argument] = Field(fail_fast=True)
    nodes: list[AnyNode] = Field(fail_fast=True)
    outputs: list[Name] = Field(min_length=1, fail_fast=True)
    updates: dict[Name, Integer] = Field(
        {}, description="For `inplace`: the position of the output that is an input's new value."
    )
    returns_tuple: bool = Field(False, description="Return a tuple even of one output.")
    verbatim: bool = Field(
        False, description="Keep nodes as they are written: no broadcasting, folding or merging."
    )
