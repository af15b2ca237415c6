"""A target's instructions as NKI calls: each `print` template, read backwards."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.isa.instruction import Instruction

_FIELD = re.compile(r"\{([\w.]+)\}")


@dataclass(frozen=True)
class Signature:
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
        elif keyword.arg != "engine":
            fixed[str(keyword.arg)] = ast.unparse(keyword.value)
    operands = [name for name in fields.values() if name in instruction.slots]
    return Signature(instruction, fields, fixed) if len(operands) == len({*operands}) else None
