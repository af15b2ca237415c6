"""Carries a schedule over to a stage that differs only in constants and offsets, without looking
for any instruction again. The kernel is proved like any other."""

from __future__ import annotations

from dataclasses import replace

from tilewright.program.ir.terms import Term, subterms
from tilewright.synthesis.schedulers.accelerator.isel.covers import Cover, Goal, Value
from tilewright.synthesis.schedulers.accelerator.isel.selection import Selector
from tilewright.synthesis.schedulers.accelerator.schedule import Schedule


class _Unlike(Exception):
    pass


def transplanted(schedule: Schedule, selector: Selector) -> Schedule | None:
    """None if one of its instructions depends on what differs."""
    stores = dict[Goal, Goal](zip(schedule.stage.stores, selector.stage.stores, strict=True))
    terms: dict[Term, Term] = {}

    def term(old: Term) -> Term:
        if old not in terms and not old.is_constant:
            raise _Unlike
        return terms.get(old, old)

    def value(old: Value) -> Value:
        return old._replace(term=term(old.term))

    def cover(old: Cover) -> Cover:
        built_in = [*subterms(old.match.shape), *old.match.binding.values()]
        if any(isinstance(t, Term) and t.is_constant and term(t) is not t for t in built_in):
            raise _Unlike
        inputs = {name: term(given) for name, given in old.operation.inputs.items()}
        return replace(
            old,
            operation=replace(old.operation, inputs=inputs, body=term(old.operation.body)),
            operands={name: value(operand) for name, operand in old.operands.items()},
            needs=tuple(dict.fromkeys(map(value, old.needs))),
        )

    try:
        for one, other in stores.items():
            _pair(one.term, other.term, terms)
        selection = {
            value(goal) if isinstance(goal, Value) else stores[goal]: cover(chosen)
            for goal, chosen in schedule.selection.items()
        }
    except _Unlike:
        return None
    return replace(schedule, selector=selector, selection=selection)


def _pair(old: Term, new: Term, terms: dict[Term, Term]) -> None:
    if old in terms:
        if terms[old] is not new:
            raise _Unlike
        return
    terms[old] = new
    for children in () if old.is_constant else zip(old.children, new.children, strict=True):
        _pair(*children, terms)
