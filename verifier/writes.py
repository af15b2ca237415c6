"""What a buffer holds: writes over whole families of positions, and how to read one back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.program.index import Index
from tilewright.program.operators import At
from tilewright.program.terms import Term
from tilewright.verifier import smt
from tilewright.verifier.context import Context


@dataclass(frozen=True)
class Write:
    """`buffer[index] = value`, for every value of the parameters within their extents."""

    parameters: Mapping[str, Index]
    index: At
    value: Term

    def locate(self, at: At) -> tuple[dict[str, Index], list[Index]]:
        """A guess at the parameters that write position `at`, digit by digit, and guards that are
        all at least 0 only if the guess is right. A wrong guess therefore proves nothing."""
        guess: dict[str, Index] = {}
        for digit, wanted in zip(self.index, at, strict=True):
            mine = [(digit.factor(name), name) for name in self.parameters if name not in guess]
            mine = sorted((pair for pair in mine if pair[0] > 0), reverse=True)
            rest = wanted - digit.substitute(guess | {name: Index() for _, name in mine})
            for factor, name in mine:
                guess[name] = rest // factor
                rest -= guess[name] * factor
        guess |= {name: Index() for name in self.parameters if name not in guess}
        guards = []
        for name, extent in self.parameters.items():
            guards += [guess[name], extent.substitute(guess) - guess[name] - 1]
        for digit, wanted in zip(self.index, at, strict=True):
            guards += [digit.substitute(guess) - wanted, wanted - digit.substitute(guess)]
        return guess, guards

    def covers(self, at: At) -> smt.Condition:
        return smt.all_of(map(smt.nonnegative, self.locate(at)[1]))


def _collision(one: Write, other: Write, names: Sequence[str]) -> smt.Condition:
    """That the two writes reach one position while they differ in one of these parameters."""
    primed = {name: Index.of(f"{name}'") for name in other.parameters}
    ranges = [smt.within(Index.of(name), n) for name, n in one.parameters.items()]
    ranges += [
        smt.within(primed[name], n.substitute(primed)) for name, n in other.parameters.items()
    ]
    meet = [smt.equal(a, b.substitute(primed)) for a, b in zip(one.index, other.index, strict=True)]
    alike = smt.all_of(smt.equal(Index.of(name), primed[name]) for name in names)
    return smt.all_of([*ranges, *meet, smt.negation(alike)])


def never_collide(writes: Sequence[Write], names: Sequence[str]) -> smt.Condition:
    pairs = ((one, other) for at, one in enumerate(writes) for other in writes[at:])
    return smt.negation(smt.any_of(_collision(one, other, names) for one, other in pairs))


def require_covered(
    writes: Sequence[Write], shape: tuple[int, ...], context: Context, name: str
) -> None:
    extents = {f"at{axis}": Index.of(extent) for axis, extent in enumerate(shape)}
    at = tuple(map(Index.of, extents))
    covered = smt.any_of(write.covers(at) for write in writes)
    context.ranging(extents).require(covered, f"every element of {name} is written")
