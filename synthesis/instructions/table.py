"""Finds the instructions that compute a pattern: enumerated from their meanings, matched by
fingerprint, and proved by Z3 before they are used."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial

import numpy as np

from tilewright.hardware.isa.instruction import Instruction, accumulation_flag
from tilewright.hardware.isa.semantics import FALSE, TRUE, Restriction
from tilewright.hardware.target import Target
from tilewright.program.interpreter.terms import constant_value, sample
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import At
from tilewright.program.ir.terms import (
    IDENTITIES,
    NOUGHT,
    ONE,
    Apply,
    Link,
    Read,
    Reduction,
    Symbol,
    Term,
    replace_reads,
    substitute,
    subterms,
)
from tilewright.synthesis.instructions.patterns import MOST_OPERANDS, keeps_sums, variable

Binding = Mapping[str, int | Term]  # for each input: which operand of a pattern, or a constant
Kind = tuple[str, bool] | None  # a reduction's function, and whether it is a scan


@dataclass(frozen=True, eq=False)
class Form:
    """An instruction with its options chosen. `element` is its main result, not accumulated."""

    instruction: Instruction
    options: Mapping[str, str]
    flags: Mapping[str, Index]
    accumulates: str | None  # the flag
    element: Term
    restrictions: tuple[Restriction, ...]

    @cached_property
    def reduction(self) -> Reduction | None:
        return next((term for term in subterms(self.element) if isinstance(term, Reduction)), None)

    @cached_property
    def kind(self) -> Kind:
        if reduction := self.reduction:
            return reduction.function, reduction.variable not in self.instruction.axes
        return None

    @cached_property
    def axis(self) -> str | None:
        """The instruction's axis along which it reduces or scans."""
        return self.reduction.variable.partition(".")[0] if self.reduction else None

    @cached_property
    def body(self) -> Term:
        """What is computed from the inputs before any reduction, without a scan's first state."""
        body = self.reduction.body if self.reduction else self.element
        return body.starting(NOUGHT) if isinstance(body, Link) else body

    @cached_property
    def functions(self) -> frozenset[str]:
        return _outline(self.body)[0]

    def __str__(self) -> str:
        return f"{self.instruction.name}({', '.join(self.options.values())})".removesuffix("()")


@dataclass(frozen=True, eq=False)
class Match:
    form: Form
    binding: Binding
    shape: Term

    def inputs(self, operands: Sequence[Term]) -> dict[str, Term]:
        """What each input of the instruction is, with these operands of the pattern."""
        return {n: operands[b] if isinstance(b, int) else b for n, b in self.binding.items()}

    @cached_property
    def sides(self) -> tuple[Term, Term]:
        """What the instruction computes with these operands, and what it is chosen for."""
        slots, reduction = self.form.instruction.slots, self.form.reduction
        axes: dict[int, list[str]] = {}
        for name, bound in self.binding.items():
            if isinstance(bound, int):
                own = slots[name].axes
                axes[bound] = [axis for axis in axes.get(bound, own) if axis in own]

        def operand(name: str, at: At) -> Term:
            bound, where = self.binding[name], dict(zip(slots[name].axes, at, strict=True))
            if not isinstance(bound, int):
                return bound
            return Read(f"v{bound}", tuple(where[a] for a in axes[bound]))

        def indexed(number: int, _: At) -> Term:
            return Read(f"v{number}", tuple(map(Index.of, axes[number])))

        meaning = replace_reads(self.form.element, {n: partial(operand, n) for n in self.binding})
        operation = replace_reads(self.shape, {f"v{n}": partial(indexed, n) for n in axes})
        if reduction and self.form.axis:
            body = substitute(operation, {self.form.axis: Index.of(reduction.variable)})
            operation = Reduction(
                reduction.function, reduction.variable, reduction.start, reduction.stop, body
            )
        return meaning, operation


_ByFingerprint = dict[tuple[int, bytes], list[tuple[Form, Binding]]]  # and the count of operands


class InstructionTable:
    def __init__(self, target: Target) -> None:
        self._longest: dict[frozenset[str], int] = {}
        self._matches: dict[tuple[Kind, Term], list[Match]] = {}
        self._candidates = cache(self._fingerprinted)
        every = list(itertools.chain(*map(_forms, target.selectable)))
        self.forms = [form for form in every if not form.instruction.picks]
        self.lookups = [
            Match(form, {table: 0, picks: 1}, variable(0))
            for form in every
            for table, picks in form.instruction.picks.items()
            if table != form.instruction.result
        ]
        for form in self.forms:
            functions, length = _outline(form.body)
            self._longest[functions] = max(length, self._longest.get(functions, 0))

    def _fingerprinted(self, kind: Kind, functions: frozenset[str]) -> _ByFingerprint:
        """Only the forms with these functions, since sampling all would take longer than most
        searches need. Sharing an operand may make a function vanish, as in maximum(a, a)."""
        table: _ByFingerprint = {}
        for form in (form for form in self.forms if form.kind == kind):
            if form.functions == functions or (kind and kind[1] and functions < form.functions):
                for count, binding, fingerprint in _sampled_bindings(form):
                    table.setdefault((count, fingerprint), []).append((form, binding))
        return table

    def matches(self, kind: Kind, shape: Term) -> list[Match]:
        """Unproved, with one for each instruction and binding."""
        if (kind, shape) not in self._matches:
            self._matches[kind, shape] = self._find(kind, shape)
        return self._matches[kind, shape]

    def _find(self, kind: Kind, shape: Term) -> list[Match]:
        functions, length = _outline(shape)
        if length > self._longest.get(functions, -_SPELLING) + _SPELLING:
            return []
        if not (table := self._candidates(kind, functions)):
            return []
        count = len(shape.tensors)
        orders = list(itertools.permutations(range(count)))
        values = {f"v{n}": _SAMPLES[[order.index(n) for order in orders]] for n in range(count)}
        found: dict[object, Match] = {}
        for order, fingerprint in zip(orders, _fingerprints(shape, values), strict=True):
            for form, binding in table.get((count, fingerprint), ()):
                bound = {n: order[b] if isinstance(b, int) else b for n, b in binding.items()}
                given = {n: variable(b) if isinstance(b, int) else b for n, b in bound.items()}
                if keeps_sums(form.body, given, shape):
                    key = form.instruction, *bound.items()
                    found.setdefault(key, Match(form, bound, shape))
        return list(found.values())


@cache
def instruction_table(target: Target) -> InstructionTable:
    return InstructionTable(target)


def _forms(instruction: Instruction) -> Iterator[Form]:
    required = [name for name in instruction.slots if name not in instruction.defaults]
    optional = [[(), (name,)] for name in instruction.defaults]
    for chosen, given in itertools.product(
        itertools.product(*instruction.options.values()), itertools.product(*optional)
    ):
        options = dict(zip(instruction.options, chosen, strict=True))
        meaning = instruction.meaning(options, [*required, *itertools.chain(*given)])
        accumulates = accumulation_flag(instruction, options)
        settings = ([FALSE] if flag == accumulates else [FALSE, TRUE] for flag in instruction.flags)
        for setting in itertools.product(*settings):
            flags = dict(zip(instruction.flags, setting, strict=True))
            element = substitute(meaning.results[instruction.result], flags)
            yield Form(instruction, options, flags, accumulates, element, meaning.restrictions)


def _bindings(form: Form) -> Iterator[tuple[int, Binding]]:
    """Each way to share the inputs out among a pattern's operands, up to their order. The inputs
    of a reduction may also be neutral constants: a sum is a product with ones."""
    inputs = [name for name in form.instruction.slots if name in form.body.tensors]
    identity = IDENTITIES[form.reduction.function] if form.reduction else NOUGHT
    outside = dict.fromkeys(sorted(form.element.tensors - form.body.tensors), identity)
    neutral = [NOUGHT, ONE] if form.reduction and len(inputs) == 2 else []
    candidates: list[int | Term] = [*range(MOST_OPERANDS), *neutral]
    for choice in itertools.product(candidates, repeat=len(inputs)):
        operands = list(dict.fromkeys(bound for bound in choice if isinstance(bound, int)))
        if operands and operands == list(range(len(operands))):
            yield len(operands), {**dict(zip(inputs, choice, strict=True)), **outside}


_SPELLING = 2  # operations by which a pattern may be longer than the meaning that it equals
_SAMPLES = np.random.default_rng(0).uniform(-2, 2, (MOST_OPERANDS, 40))
_SAMPLES[:, :12] = np.abs(_SAMPLES[:, :12])
_SAMPLES[:, -14:] = np.random.default_rng(1).choice([0.0, 0.75, -1.25], (MOST_OPERANDS, 14))  # ties


def _sampled_bindings(form: Form) -> Iterable[tuple[int, Binding, bytes]]:
    """Each with its count of operands and its fingerprint. They are sampled together."""
    if not (found := list(_bindings(form))):
        return ()
    counts, bindings = zip(*found, strict=True)
    values = {name: np.array([_values(b[name]) for b in bindings]) for name in form.body.tensors}
    return zip(counts, bindings, _fingerprints(form.body, values), strict=True)


def _values(bound: int | Term) -> Array:
    if isinstance(bound, int):
        return np.asarray(_SAMPLES[bound])
    return np.full(_SAMPLES.shape[1], constant_value(bound))


def _fingerprints(term: Term, operands: Mapping[str, Array]) -> list[bytes]:
    """One for each row of the operands' values."""
    if isinstance(term, Link):
        term = term.starting(Symbol("pi")).once
    axes = dict.fromkeys(term.free, np.zeros((), int))
    values = sample(term, axes, lambda name, _: operands[name])
    with np.errstate(all="ignore"):
        rounded = np.where(np.abs(values) < 1e30, values, 1e30).astype(np.float32) + np.float32(0)
    return [row.tobytes() for row in np.atleast_2d(rounded)]


@lru_cache(maxsize=4096)
def _outline(term: Term) -> tuple[frozenset[str], int]:
    """The functions that it applies besides + and *, and how many operations it has."""
    applied = [t.function for t in subterms(term) if isinstance(t, Apply) and t.tensors]
    return frozenset(applied) - {"add", "multiply"}, len(applied)
