"""How a candidate, or a whole search, comes to nothing."""

from __future__ import annotations


class Infeasible(Exception):
    """A candidate cannot be built. The search goes on with others."""


class OutOfTime(Exception):
    """Ends the work on a candidate, once the search has a kernel without it."""


class NoProvedKernel(Exception):
    """The program was understood, but no candidate for it could be proved."""
