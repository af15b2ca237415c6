"""The ATen operators that have a translation of our own. Importing a module registers its rules."""

from tilewright.torch_backend.rules import layers, pointwise, reductions, transformers  # noqa: F401
from tilewright.torch_backend.rules.registry import RULES, Declined
from tilewright.torch_backend.rules.shaping import COPIES, FILLS

__all__ = ["COPIES", "FILLS", "RULES", "Declined"]
