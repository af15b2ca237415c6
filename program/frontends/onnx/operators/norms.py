"""Normalisations, from their formulas."""

from __future__ import annotations

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import elementwise, power, reduce
from tilewright.program.builders.movement import broadcast, padded, reshape, windows
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.values import Declined
from tilewright.program.ir.graph import Node


def _epsilon(call: Call) -> Node:
    call.consulted.add("stash_type")  # sums are kept in float32 whatever it says
    return call.number("epsilon", 1e-5)


def _trailing_axes(call: Call) -> range:
    return range(call.axis(-1), len(call.shape()))


@reads("LayerNormalization")
def _layer_norm(call: Call) -> list[Node]:
    x, axes, epsilon = call.tensor(), _trailing_axes(call), _epsilon(call)
    result = f.multiply(nn.standardized(x, axes, epsilon), call.weight(1))
    mean = nn.kept("mean", x, axes)
    inverse = elementwise(
        "reciprocal", nn.root_mean_square(f.subtract(nn.widened(x), mean), axes, epsilon)
    )
    return [f.add(result, call.weight(2)) if call.has(2) else result, mean, inverse]


@reads("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(call: Call) -> Node:
    x = call.tensor()
    spread = nn.root_mean_square(x, _trailing_axes(call), _epsilon(call))
    return f.multiply(f.divide(x, spread), call.weight(1))


@reads("BatchNormalization")
def _batch_norm(call: Call) -> Node:
    call.consulted.add("momentum")
    if call.attribute("training_mode", 0):
        raise Declined("it is in training mode")
    gain, bias, mean, variance = map(call.weight, range(1, 5))
    scale = f.divide(gain, f.sqrt(f.add(variance, _epsilon(call))))
    return nn.per_channel(call.tensor(), scale, f.subtract(bias, f.multiply(mean, scale)))


@reads("InstanceNormalization")
def _instance_norm(call: Call) -> Node:
    x = call.tensor()
    plain = nn.standardized(x, range(2, len(x.shape)), _epsilon(call))
    return nn.per_channel(plain, call.weight(1), call.weight(2))


@reads("GroupNormalization")
def _group_norm(call: Call) -> Node:
    x, channels = call.tensor(), call.shape()[1]
    plain = nn.standardized_groups(x, call.attribute("num_groups"), _epsilon(call))

    def spread(vector: Node) -> Node:  # before opset 21 there is one value for each group
        (count,) = vector.shape
        return reshape(broadcast(f.along(vector, 0, 2), (count, channels // count)), (channels,))

    return nn.per_channel(plain, spread(call.weight(1)), spread(call.weight(2)))


@reads("LpNormalization")
def _lp_norm(call: Call) -> Node:
    x, axes = nn.widened(call.tensor()), [call.axis(-1)]
    if call.choice("p", 2, 1) == 1:
        norm = nn.kept("add", f.absolute(x), axes)
    else:
        norm = f.sqrt(nn.kept("add", f.square(x), axes))
    return f.divide(x, f.where(elementwise("equal", norm, 0), 1, norm))


@reads("LRN")
def _local_response(call: Call) -> Node:
    x, size = nn.widened(call.tensor()), call.attribute("size")
    widths = [((size - 1) // 2, size // 2) if axis == 1 else (0, 0) for axis in range(len(x.shape))]
    sums = reduce("add", windows(padded(f.square(x), widths), 1, size), [len(x.shape)])
    alpha, beta = call.number("alpha", 1e-4), call.number("beta", 0.75)
    base = f.add(f.multiply(sums, f.divide(alpha, size)), call.number("bias", 1))
    if call.attribute("bias", 1) <= 0 or call.attribute("alpha", 0) < 0:
        return f.divide(x, power(base, beta))
    return f.multiply(x, f.exp(f.multiply(f.log(base), f.negative(beta))))
