"""Finds the instruction of the target that an NKI call is, or says why there is none."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from numbers import Real
from typing import Any

from tilewright.hardware.accelerator.nki.layout import Affine, Misfit, laid_out
from tilewright.hardware.accelerator.nki.names import broken, spelled, unsupported
from tilewright.hardware.accelerator.nki.tiles import Indirect, Tile
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Call
from tilewright.hardware.isa.instruction import CONSTANT, Instruction
from tilewright.hardware.isa.semantics import FALSE, TRUE
from tilewright.program.errors import InputError
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import INFINITY, Symbol, Term, number
from tilewright.program.spelling import listing

_FIELD = re.compile(r"\{([\w.]+)\}")
_OWN_KEYWORDS = "_rows", "_last"  # the endings of those that the stand-in adds to a call


@dataclass(frozen=True)
class Signature:
    """An instruction as an NKI call: its `print` template, read backwards."""

    instruction: Instruction
    fields: Mapping[str, str]  # by keyword: the operand, option or flag that it gives
    fixed: Mapping[str, str]  # by keyword: the text that it must have


def signatures(target: AcceleratorTarget) -> dict[str, list[Signature]]:
    """By function, such as `nisa.dma_copy`, in the order of the target file."""
    found: dict[str, list[Signature]] = {}
    for instruction in target.available.values():
        if signature := _signature(instruction):
            found.setdefault(instruction.print.partition("(")[0], []).append(signature)
    return found


def loose_keywords(found: Mapping[str, list[Signature]]) -> set[tuple[str, str]]:
    """The functions and keywords for which one number is as good as another, in rules and cost."""
    pairs = [(function, s) for function, signatures in found.items() for s in signatures]
    return {
        (function, keyword)
        for function, signature in pairs
        for keyword, name in signature.fields.items()
        if name.removesuffix(".offset") in signature.instruction.slots
    } - {(function, keyword) for function, signature in pairs for keyword in signature.fixed}


def _signature(instruction: Instruction) -> Signature | None:
    text = _FIELD.sub(r"'\1'", re.sub("[<>]", "", instruction.print))
    try:
        call = ast.parse(text, mode="eval").body
    except SyntaxError:
        return None
    if not isinstance(call, ast.Call) or call.args:
        return None
    fields, fixed = {}, {}
    for keyword in call.keywords:
        if isinstance(keyword.value, ast.Constant) and isinstance(keyword.value.value, str):
            fields[str(keyword.arg)] = keyword.value.value
        elif keyword.arg in instruction.picks:
            fields |= _indirect_fields(str(keyword.arg), instruction)
        elif keyword.arg != "engine":
            fixed[str(keyword.arg)] = ast.unparse(keyword.value)
    operands = [name for name in fields.values() if name in instruction.slots]
    return Signature(instruction, fields, fixed) if len(operands) == len({*operands}) else None


def _indirect_fields(name: str, instruction: Instruction) -> dict[str, str]:
    """The keywords of the `ap` that picks its rows are given beside the instruction's own."""
    offset = "vector_offset" if "vector_offset" in instruction.print else "scalar_offset"
    return {name: name, offset: instruction.picks[name], f"{name}_rows": f"{name}.picked"}


@dataclass
class _Binding:
    operands: dict[str, Tile | Term | Affine] = field(default_factory=dict)
    options: dict[str, str] = field(default_factory=dict)
    flags: dict[str, Index] = field(default_factory=dict)
    parts: dict[str, Any] = field(default_factory=dict)  # such as `index.step` or `data.f`


class _Mismatch(Exception):
    """Of all the instructions that a call is not, the nearest explains why."""

    def __init__(self, nearness: int, error: InputError) -> None:
        self.nearness, self.error = nearness, error


def match_call(
    function: str,
    arguments: Mapping[str, Any],
    candidates: Sequence[Signature],
    target: AcceleratorTarget,
) -> tuple[Call, Mapping[str, str]]:
    """The call, and the field of its template that each keyword gives. Arguments that are None
    or False count as left out."""
    given = {key: v for key, v in arguments.items() if v is not None and v is not False}
    failures = [_Mismatch(-1, unsupported(f"{function} on {target.name}"))]
    for signature in candidates:
        try:
            return _Matcher(function, given, signature, target).call(), signature.fields
        except _Mismatch as mismatch:
            failures.append(mismatch)
    raise max(failures, key=lambda failure: failure.nearness).error


@dataclass
class _Matcher:
    function: str
    given: Mapping[str, Any]
    signature: Signature
    target: AcceleratorTarget
    bound: _Binding = field(default_factory=_Binding)

    @property
    def instruction(self) -> Instruction:
        return self.signature.instruction

    def call(self) -> Call:
        self._check_keywords()
        for keyword, name in self.signature.fields.items():
            self._bind(keyword, name, self.given.get(keyword))
        self._check_memories()
        bound = self.bound
        for name in {part.partition(".")[0] for part in bound.parts} - bound.operands.keys():
            step, offset = (int(bound.parts.get(f"{name}.{p}") or 0) for p in ("step", "offset"))
            bound.operands[name] = Affine(step, list(bound.parts[f"{name}.pattern"]), offset)
        blank = Call(self.instruction.name, {}, {}, bound.options, bound.flags)
        try:
            return laid_out(blank, bound.operands, bound.parts, self.target)
        except Misfit as misfit:
            raise self._broken(100, self._in_keywords(str(misfit))) from None

    def _in_keywords(self, text: str) -> str:
        """The target's name for an operand is not always NKI's."""
        keywords = {name: keyword for keyword, name in self.signature.fields.items()}
        first, space, rest = text.partition(" ")
        return keywords.get(first, first) + space + rest

    def _broken(self, nearness: int, rule: str) -> _Mismatch:
        tiles = [f"{key} is {value}" for key, value in self.given.items() if type(value) is Tile]
        cause = f"{self.function} breaks a rule of {self.target.name}: {rule}"
        return _Mismatch(nearness, broken(cause, f"Change its operands: {'; '.join(tiles)}."))

    def _unknown(self, nearness: int, keyword: str, remedy: str = "") -> _Mismatch:
        what = f"{self.function} with {keyword}={self.given.get(keyword)} on {self.target.name}"
        return _Mismatch(nearness, unsupported(what, remedy or "Choose another form of it."))

    def _check_keywords(self) -> None:
        fields, fixed = self.signature.fields, self.signature.fixed
        for keyword in sorted(self.given.keys() - {"engine", *fields, *fixed}):
            raise self._unknown(0, keyword)
        for keyword in fields.keys() - self.given.keys():
            if keyword.endswith(_OWN_KEYWORDS):
                raise _Mismatch(-1, unsupported(f"{self.function} on {self.target.name}"))
        for keyword, text in fixed.items():
            if not _says(self.given.get(keyword), text):
                raise self._unknown(1, keyword)
        engine = f"nisa.engine.{self.instruction.engine.name}"
        if self.given.get("engine", engine) != engine:
            raise self._unknown(2, "engine", "Leave `engine` out.")

    def _bind(self, keyword: str, name: str, value: Any) -> None:
        instruction, bound = self.instruction, self.bound
        if name in instruction.flags:
            bound.flags[name] = TRUE if value else FALSE
        elif "." in name:
            bound.parts[name] = value
        elif value is None:
            if name not in instruction.defaults:
                raise self._broken(1, f"{keyword} must be given")
        elif name in instruction.options:
            choices = {spelled(c.print): c.name for c in instruction.options[name].values()}
            choice = choices.get(spelled(value))
            if choice is None or bound.options.setdefault(name, choice) != choice:
                raise self._unknown(3, keyword, f"Use one of {listing(choices, 24)}.")
        elif isinstance(value, Tile | Real):
            bound.operands[name] = value if isinstance(value, Tile) else constant(float(value))
        elif isinstance(value, Indirect):
            raise _Mismatch(4, unsupported(f"{self.function} with an indirect {keyword}"))
        else:
            raise self._broken(4, f"{keyword} is a {type(value).__name__}, not a tile or a number")

    def _check_memories(self) -> None:
        wrong = []
        for name, operand in self.bound.operands.items():
            where = operand.storage.kind.memory.name if isinstance(operand, Tile) else CONSTANT
            if where not in (allowed := self.instruction.slots[name].memories):
                places = ["a number" if m == CONSTANT else f"in {m}" for m in allowed]
                wrong.append(self._in_keywords(f"{name} must be {' or '.join(places)}"))
        if wrong:
            raise self._broken(50 - len(wrong), ", and ".join(wrong))


def _says(value: object, text: str) -> bool:
    if isinstance(value, Real) and not isinstance(value, bool):
        return text in (f"{float(value):g}", repr(float(value)))
    return text in ("None", "False") if value is None else spelled(value) == spelled(text)


def constant(value: float) -> Term:
    if math.isfinite(value):
        return number(Fraction(value))
    return Symbol("nan") if math.isnan(value) else INFINITY if value > 0 else -INFINITY
