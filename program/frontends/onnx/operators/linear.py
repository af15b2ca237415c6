"""Matrix products."""

from __future__ import annotations

from tilewright.program.builders import formulas as f
from tilewright.program.builders.contractions import einsum, matmul
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.values import permuted
from tilewright.program.ir.graph import Node


@reads("MatMul")
def _matmul(call: Call) -> Node:
    return matmul(call.weight(0), call.weight(1))


def scaled_product(call: Call) -> Node:
    """`alpha` times the product of two inputs, each turned if `transA` or `transB` says so."""

    def operand(position: int, name: str) -> Node:
        value, order = call.value(position), list(range(len(call.shape(position))))
        if call.attribute(name, 0):
            value = permuted(value, order[:-2] + order[-2:][::-1])
        return call.weights.node(value, learned=True)

    return f.multiply(matmul(operand(0, "transA"), operand(1, "transB")), call.number("alpha", 1))


@reads("Gemm")
def _gemm(call: Call) -> Node:
    result = scaled_product(call)
    if not (call.attribute("beta", 1) and call.has(2)):
        return result
    return f.add(result, f.multiply(call.weight(2), call.number("beta", 1)))


@reads("Einsum")
def _einsum(call: Call) -> Node:
    return einsum(call.attribute("equation"), [call.weight(n) for n in range(len(call.inputs))])
