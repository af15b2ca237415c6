"""Branches, loops and sequences, which are resolved while the model is read."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tilewright.program.builders import formulas as f
from tilewright.program.builders.movement import axis_of, reshape, with_extent
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.operators.shaping import pieces
from tilewright.program.frontends.onnx.values import Declined, Dense, Known, Tensor, Value, sliced


def _dense(value: Value) -> Dense:
    if isinstance(value, tuple):
        raise Declined("it needs a tensor where it has a sequence")
    return value


def _sequence(call: Call) -> tuple[Dense, ...]:
    if not isinstance(value := call.any_value(0), tuple):
        raise ValueError("its first input is not a sequence")
    return value


@reads("If")
def _if(call: Call) -> list[Value]:
    """Where the data decides, both branches are computed and one result is chosen."""
    branches, test = [call.attribute("then_branch"), call.attribute("else_branch")], call.value(0)
    if isinstance(test := call.weights.folded(test) if isinstance(test, Tensor) else test, Known):
        return call.run(branches[0 if test.array.item() else 1], [])
    chosen: list[Value] = []
    for pair in zip(*(call.run(branch, []) for branch in branches), strict=True):
        one, other = map(_dense, pair)
        if one.shape != other.shape:
            raise Declined("the shape of its result depends on the data")
        node = f.where(reshape(test.node, ()), call.weights.node(one), call.weights.node(other))
        chosen.append(Tensor(node, one.dtype))
    return chosen


def _stacked(call: Call, steps: Sequence[Value], axis: int = 0) -> Dense:
    parts = list(map(_dense, steps))
    return call.stacked(parts, axis_of(axis, len(parts[0].shape) + 1))


@reads("Loop")
def _loop(call: Call) -> list[Value]:
    body, carried = call.attribute("body"), list(map(call.any_value, range(2, len(call.inputs))))
    going = call.any_value(1) if call.has(1) else Known(np.array(True))
    gathered = []
    for turn in range(call.ints(0)[0]) if call.has(0) else itertools.count():
        if call.has(1) and not call.settled(going, "its condition").item():
            break
        going, *results = call.run(body, [Known(np.array(turn, np.int64)), going, *carried])
        carried = results[: len(carried)]
        gathered.append(results[len(carried) :])
    if not gathered and any(call.results[len(carried) :]):
        raise Declined("a tensor with no elements is not supported")
    return [*carried, *(_stacked(call, steps) for steps in zip(*gathered, strict=True))]


def _item(call: Call, value: Dense, axis: int, position: int) -> Dense:
    part = sliced(value, axis, range(position, position + 1))
    return call.reshaped(part, with_extent(value.shape, axis))


@reads("Scan")
def _scan(call: Call) -> list[Value]:
    if call.opset < 9:
        raise Declined("its form before opset 9 is not supported")
    body, count = call.attribute("body"), call.attribute("num_scan_inputs")
    state: list[Value] = list(call.values()[:-count])
    scanned, made = call.values()[-count:], len(call.results) - len(state)
    named = zip(call.attribute("scan_input_axes", [0] * count), scanned, strict=True)
    axes = [axis_of(axis, len(value.shape)) for axis, value in named]
    backward, gathered = call.attribute("scan_input_directions", [0] * count), []
    for turn in range(turns := scanned[0].shape[axes[0]]):
        places = [turns - 1 - turn if back else turn for back in backward]
        items = [_item(call, *each) for each in zip(scanned, axes, places, strict=True)]
        results = call.run(body, [*state, *items])
        state = results[: len(state)]
        gathered.append(results[len(state) :])
    layouts = (call.attribute(f"scan_output_{name}", [0] * made) for name in ("axes", "directions"))
    outputs = zip(zip(*gathered, strict=True), *layouts, strict=False)
    return [*state, *(_stacked(call, s[:: -1 if back else 1], axis) for s, axis, back in outputs)]


@reads("SequenceConstruct", "SequenceEmpty")
def _construct(call: Call) -> Value:
    call.consulted.add("dtype")
    return tuple(call.values())


@reads("SequenceLength")
def _length(call: Call) -> Known:
    return Known(np.array(len(_sequence(call)), np.int64))


@reads("SequenceAt")
def _at(call: Call) -> Dense:
    return _sequence(call)[call.ints(1)[0]]


@reads("SequenceInsert")
def _insert(call: Call) -> Value:
    items = _sequence(call)
    place = call.ints(2)[0] if call.has(2) else len(items)
    return (*items[:place], call.value(1), *items[place:])


@reads("SequenceErase")
def _erase(call: Call) -> Value:
    items = list(_sequence(call))
    del items[call.ints(1)[0] if call.has(1) else -1]
    return tuple(items)


@reads("SplitToSequence")
def _split_to_sequence(call: Call) -> Value:
    value, axis, keep = call.value(0), call.axis(0), call.attribute("keepdims", 1)
    call.limits.require("nodes", extent := value.shape[axis], "the sequence")
    if not (call.has(1) or keep):
        return tuple(_item(call, value, axis, position) for position in range(extent))
    lengths = call.ints(1) if call.has(1) else [1]
    if not (call.has(1) and call.shape(1)):
        lengths = [min(lengths[0], extent - start) for start in range(0, extent, lengths[0])]
    return tuple(pieces(value, axis, lengths))


@reads("ConcatFromSequence")
def _concat_from_sequence(call: Call) -> Dense:
    items, axis = _sequence(call), call.attribute("axis")
    if call.attribute("new_axis", 0):
        return _stacked(call, items, axis)
    return call.joined(items, axis_of(axis, len(items[0].shape)))
