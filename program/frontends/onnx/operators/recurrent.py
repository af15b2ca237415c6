"""Recurrent layers, unrolled. The inputs of all steps go through their weights in one product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import elementwise, filled
from tilewright.program.builders.contractions import matmul
from tilewright.program.builders.movement import expand, permute, select, squeeze, stack
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.operators.pointwise import FORMULAS
from tilewright.program.frontends.onnx.values import Declined, Known, carrier, permuted, sliced
from tilewright.program.ir.graph import Node

Activation = Callable[[Node], Node]
State = tuple[Node, ...]
_ACTIVATIONS: dict[str, Activation] = {"tanh": f.tanh}
_ACTIVATIONS |= {name.lower(): formula for name, formula in FORMULAS.items()}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class Cell(NamedTuple):
    """One direction of a layer."""

    call: Call
    direction: int
    width: int
    activations: Sequence[Activation]

    def part(self, position: int, first: int, count: int) -> Node:
        """The weights of some gates, with the gates along the last axis."""
        value = sliced(self.call.value(position), 0, range(self.direction, self.direction + 1))
        value = sliced(value, 1, range(first * self.width, (first + count) * self.width))
        value = self.call.reshaped(value, value.shape[1:])
        return self.call.weights.node(permuted(value, range(len(value.shape))[::-1]), learned=True)

    def gate(self, x: Node, first: int, count: int = 1) -> Node:
        return select(x, 1, range(first * self.width, (first + count) * self.width))

    def recurrence(self, hidden: Node, first: int, count: int) -> Node:
        result, gates = (
            matmul(hidden, self.part(2, first, count)),
            self.call.shape(2)[1] // self.width,
        )
        return f.add(result, self.part(3, gates + first, count)) if self.call.has(3) else result

    def activated(self, which: int, x: Node) -> Node:
        if "clip" in self.call.attributes:
            bound = self.call.number("clip", 0)
            x = f.minimum(f.maximum(x, f.negative(bound)), bound)
        return self.activations[which](x)


def _plain_step(cell: Cell, x: Node, state: State) -> State:
    return (cell.activated(0, f.add(x, cell.recurrence(state[0], 0, 1))),)


def _gated_step(cell: Cell, x: Node, state: State) -> State:
    (hidden,) = state
    gates = cell.activated(0, f.add(cell.gate(x, 0, 2), cell.recurrence(hidden, 0, 2)))
    update, reset = cell.gate(gates, 0), cell.gate(gates, 1)
    if cell.call.attribute("linear_before_reset", 0):
        recalled = f.multiply(reset, cell.recurrence(hidden, 2, 1))
    else:
        recalled = cell.recurrence(f.multiply(reset, hidden), 2, 1)
    fresh = cell.activated(1, f.add(cell.gate(x, 2), recalled))
    return (f.add(f.multiply(f.subtract(1, update), fresh), f.multiply(update, hidden)),)


def _memory_step(cell: Cell, x: Node, state: State) -> State:
    hidden, memory = state
    sums = f.add(x, cell.recurrence(hidden, 0, 4))

    def gate(number: int, seen: Node) -> Node:
        peep = f.multiply(seen, cell.part(7, number, 1)) if cell.call.has(7) else 0
        return cell.activated(0, f.add(cell.gate(sums, number), peep))

    admit = gate(0, memory)
    keep = f.subtract(1, admit) if cell.call.attribute("input_forget", 0) else gate(2, memory)
    fresh = cell.activated(1, cell.gate(sums, 3))
    memory = f.add(f.multiply(keep, memory), f.multiply(admit, fresh))
    return f.multiply(gate(1, memory), cell.activations[2](memory)), memory


_STEPS = {"RNN": _plain_step, "GRU": _gated_step, "LSTM": _memory_step}


def _activations(call: Call, direction: int) -> list[Activation]:
    usual = _USUAL[call.op_type]
    names = [name.decode().lower() for name in call.attribute("activations", [])]
    names = names[direction * len(usual) :][: len(usual)] or usual
    if unknown := set(names) - _ACTIVATIONS.keys():
        raise Declined(f"the activation {min(unknown)[:40]} is not supported")
    return [_ACTIVATIONS[name] for name in names]


def _lengths(call: Call, steps: int) -> Node | None:
    """A column of each sequence's length, unless they are all whole."""
    given = call.value(4) if call.has(4) else None
    if given is None or (isinstance(given, Known) and (given.array == steps).all()):
        return None
    return expand(call.tensor(4), [1])


def _first_state(cell: Cell, batch: int, axis: int) -> State:
    call, own = cell.call, range(cell.direction, cell.direction + 1)
    return tuple(
        squeeze(select(call.tensor(position), axis, own), [axis])
        if call.has(position)
        else filled(0, carrier(call.dtype()), (batch, cell.width))
        for position in ((5, 6) if call.op_type == "LSTM" else (5,))
    )


def _unrolled(cell: Cell, x: Node, state: State, backward: bool) -> list[Node]:
    """The output of every step, and then the last state."""
    call, steps, gates = cell.call, x.shape[0], cell.call.shape(1)[1] // cell.width
    x = matmul(x, cell.part(1, 0, gates))
    x = f.add(x, cell.part(3, 0, gates)) if call.has(3) else x
    lengths, outputs = _lengths(call, steps), {}
    for step in range(steps)[:: -1 if backward else 1]:
        new = _STEPS[call.op_type](cell, squeeze(select(x, 0, range(step, step + 1)), [0]), state)
        if lengths is None:
            state, outputs[step] = new, new[0]
        else:
            live = elementwise("less", step, lengths)
            state = tuple(f.where(live, *pair) for pair in zip(new, state, strict=True))
            outputs[step] = f.where(live, new[0], 0)
    return [stack([outputs[step] for step in range(steps)], 0), *state]


@reads(*_STEPS)
def _recurrent(call: Call) -> list[Node]:
    call.consulted.add("hidden_size")
    batch_first = call.choice("layout", 0, 1)
    x = permute(call.tensor(), (1, 0, 2)) if batch_first else call.tensor()
    call.limits.require("nodes", x.shape[0] * 40, "the unrolled layer")
    results = []
    for direction, backward in enumerate(_DIRECTIONS[call.choice("direction", *_DIRECTIONS)]):
        cell = Cell(call, direction, call.shape(2)[2], _activations(call, direction))
        results.append(_unrolled(cell, x, _first_state(cell, x.shape[1], batch_first), backward))
    outputs, *states = zip(*results, strict=True)
    every = permute(stack(outputs, 1), (2, 0, 1, 3) if batch_first else range(4))
    return [every, *(stack(state, batch_first) for state in states)]
