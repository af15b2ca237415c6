"""The ATen operators that have a translation of our own. Importing a module registers its rules."""

from tilewright.program.frontends.aten.rules import (  # noqa: F401
    layers,
    lookups,
    pointwise,
    reductions,
    transformers,
)
from tilewright.program.frontends.aten.rules.registry import RULES, Declined
from tilewright.program.frontends.aten.rules.shaping import COPIES, FILLS

__all__ = ["COPIES", "FILLS", "RULES", "Declined"]
