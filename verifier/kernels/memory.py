"""What a buffer holds: writes over whole families of positions, and how to read one back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tilewright.program.ir.index import Index, flatten, unflatten
from tilewright.program.ir.operators import At
from tilewright.program.ir.sizes import Size, highest
from tilewright.program.ir.terms import Term, case, substitute
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context, Reader
from tilewright.verifier.verdicts import Unproved

_FEW_STARTS = 4


@dataclass(frozen=True)
class Write:
    """`buffer[index] = value`, for every value of the parameters within their extents."""

    parameters: Mapping[str, Index]
    index: At
    value: Term

    def locate(self, at: At) -> tuple[dict[str, Index], list[Index]]:
        """A guess at the parameters that write position `at`, digit by digit, and guards that are
        all at least 0 only if the guess is right. That they are not shows nothing."""
        guess = {name: Index() for name, n in self.parameters.items() if n == Index.of(1)}
        for digit, wanted in zip(self.index, at, strict=True):
            mine = [(digit.factor(name), name) for name in self.parameters if name not in guess]
            mine = sorted(
                (pair for pair in mine if pair[0]),
                key=lambda p: (max(highest(p[0]), highest(-p[0])), p[1]),
                reverse=True,
            )
            rest = wanted - digit.substitute(guess | {name: Index() for _, name in mine})
            for factor, name in mine:
                guess[name] = rest // factor if factor > 0 else -rest // -factor
                rest -= guess[name] * factor
        guess |= {name: Index() for name in self.parameters if name not in guess}
        guards = []
        for name, extent in self.parameters.items():
            guards += [guess[name], extent.substitute(guess) - guess[name] - 1]
        for digit, wanted in zip(self.index, at, strict=True):
            guards += [digit.substitute(guess) - wanted, wanted - digit.substitute(guess)]
        return guess, guards

    def covers(self, at: At) -> text.Condition:
        return text.all_of(map(text.nonnegative, self.locate(at)[1]))

    def reaches(self, at: At) -> text.Condition:
        """That the parameters' primed namesakes, about which nothing is known, write `at`."""
        primed = {name: _primed(name) for name in self.parameters}
        ranges = (text.within(primed[p], n.substitute(primed)) for p, n in self.parameters.items())
        meet = (text.equal(a, b.substitute(primed)) for a, b in zip(at, self.index, strict=True))
        return text.all_of([*ranges, *meet])

    def reaches_otherwise(self, at: At, parameter: str) -> text.Condition:
        """That it writes `at` while the parameter has another value than it has here."""
        same = text.equal(Index.of(parameter), _primed(parameter))
        return text.all_of([self.reaches(at), text.negation(same)])


@dataclass(frozen=True)
class Lost:
    """Writes about which nothing is known."""

    reason: str


def whole(writes: Iterable[Write | Lost]) -> list[Write]:
    return [_known(write) for write in writes]


def _known(write: Write | Lost) -> Write:
    if isinstance(write, Lost):
        raise Unproved(write.reason)
    return write


def _primed(name: str) -> Index:
    return Index.of(f"{name}'")


def read_back(
    name: str, writes: Sequence[Write | Lost], earlier: Reader, at: At, context: Context
) -> Term:
    """The element after these writes. `earlier` reads what none of them reaches."""
    partial_writes = []
    for write in map(_known, reversed(writes)):
        guess, guards = write.locate(at)
        value, covers = substitute(write.value, guess), write.covers(at)
        reached = context.decide(covers, f"that a read of {name} finds an earlier write")
        if reached:
            break
        if reached is None:
            partial_writes.append((guards, value))
            context = context.assuming(text.negation(covers))
        context.require(text.negation(write.reaches(at)), f"a read of {name} overlooks no write")
    else:
        value = earlier(at, context)
    for guards, newer in reversed(partial_writes):
        value = case(guards, newer, value)
    return value


def unshadowed(writes: Sequence[Write], context: Context, name: str) -> list[Write]:
    """The writes, without those that the last one overwrites whole."""
    *others, last = writes
    claim = f"a later write to {name} replaces an earlier one"
    kept = (
        w for w in others if not context.ranging(w.parameters).proves(last.covers(w.index), claim)
    )
    return [*kept, last]


def _collision(one: Write, other: Write, names: Sequence[str]) -> text.Condition:
    """That the two writes reach one position while they differ in one of these parameters."""
    ranges = [text.within(Index.of(name), n) for name, n in one.parameters.items()]
    alike = text.all_of(text.equal(Index.of(name), _primed(name)) for name in names)
    return text.all_of([*ranges, other.reaches(one.index), text.negation(alike)])


def never_collide(writes: Sequence[Write], names: Sequence[str]) -> text.Condition:
    pairs = ((one, other) for at, one in enumerate(writes) for other in writes[at:])
    return text.negation(text.any_of(_collision(one, other, names) for one, other in pairs))


def require_covered(
    writes: Sequence[Write], shape: tuple[int, ...], flat: bool, context: Context, name: str
) -> None:
    """Z3 is slow on many quotients at once. So a `flat` position is named by its digits, and an
    axis along which many writes begin is taken a stretch at a time."""
    if flat and (sized := [axis + 1 for axis, n in enumerate(shape) if type(n) is Size]):
        shape = math.prod(shape[: sized[-1]]), *shape[sized[-1] :]  # so that no stride is a size
    extents = {f"at{axis}": Index.of(extent) for axis, extent in enumerate(shape)}
    at, claim = tuple(map(Index.of, extents)), f"every element of {name} is written"
    context = context.ranging(extents)
    covers = [write.covers((flatten(at, shape),) if flat else at) for write in writes]
    corners = [unflatten(Index.of(w.index[0].constant), shape) if flat else w.index for w in writes]
    for digit, *column in zip(at, *corners, strict=True):
        starts = [start.constant for start in column]
        for start in sorted(set(starts)) if len(set(starts)) > _FEW_STARTS else ():
            stop = min(
                (later for later in starts if later > start), default=highest(math.prod(shape))
            )
            inside = text.within(digit - start, Index.of(stop - start))
            own = text.any_of(c for c, first in zip(covers, starts, strict=True) if first == start)
            if context.assuming(inside).proves(own, claim):
                context = context.assuming(text.negation(inside))
    context.require(text.any_of(covers), claim)
