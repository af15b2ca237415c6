"""What a caller gives a search, and what it hears while the search runs. Loads no solver."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, Protocol, get_args

from tilewright.program.errors import InputError

# Part of every cache key: raise it when a search could find another winner than before.
OPTIMIZER_VERSION = "4"
PROGRAM_BUDGET, MODEL_BUDGET = 60.0, 600.0  # seconds
MOST_THREADS = 256

Strategy = Literal["profile", "heuristic", "cached"]


@dataclass(frozen=True)
class Policy:
    """How to search. Building one checks it, and raises `InputError`."""

    strategy: Strategy = "profile"
    budget: float | None = None  # seconds; None for the default of a program or a model
    reproducible: bool = False
    workspace_limit: int | None = None  # bytes of scratch in main memory
    const: tuple[str, ...] = ()  # the arguments that are weights
    reuse_shapes: bool = False
    threads: int | None = None  # of a measured target; None for all of the machine's cores

    def __post_init__(self) -> None:
        if self.strategy not in get_args(Strategy):
            _refuse("strategy", self.strategy, f"Choose one of: {', '.join(get_args(Strategy))}.")
        for name in ("reproducible", "reuse_shapes"):
            if not isinstance(getattr(self, name), bool):
                _refuse(name, getattr(self, name), "Give True or False.")
        if self.budget is not None:
            object.__setattr__(self, "budget", checked_budget(self.budget))
        if self.workspace_limit is not None:
            object.__setattr__(self, "workspace_limit", _checked_bytes(self.workspace_limit))
        if self.threads is not None:
            object.__setattr__(self, "threads", _checked_threads(self.threads))
        object.__setattr__(self, "const", _checked_names(self.const))

    @property
    def program_budget(self) -> float:
        return PROGRAM_BUDGET if self.budget is None else self.budget

    @property
    def model_budget(self) -> float:
        return MODEL_BUDGET if self.budget is None else self.budget

    def to_json(self) -> dict[str, Any]:
        """Without `threads` unless they are set, so that older services and readers take it."""
        fields = asdict(self) | {"const": list(self.const)}
        return {name: v for name, v in fields.items() if name != "threads" or v is not None}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Policy:
        return Policy(**data)


def checked_budget(budget: object) -> float:
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        _refuse("budget", budget, "Give a positive number of seconds.")
    return float(budget)


def _checked_bytes(limit: object) -> int:
    if isinstance(limit, bool) or not isinstance(limit, Integral) or int(limit) < 0:
        _refuse("workspace limit", limit, "Give a whole number of bytes, 0 or more.")
    return int(limit)


def _checked_threads(count: object) -> int:
    if (
        isinstance(count, bool)
        or not isinstance(count, Integral)
        or not 0 < int(count) <= MOST_THREADS
    ):
        _refuse("number of threads", count, f"Give a whole number from 1 to {MOST_THREADS}.")
    return int(count)


def _checked_names(given: object) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        _refuse("`const`", given, 'Give the names of arguments, as in ["w"].')
    return tuple(sorted(set(map(str, names))))


def _refuse(what: str, value: object, remedy: str) -> NoReturn:
    raise InputError("bad_argument", f"the {what} cannot be {repr(value)[:100]}", remedy)


class Memo(Protocol):
    """Remembers verdicts on rewrite steps from one search to the next."""

    def recall(self, key: str) -> str | None: ...

    def remember(self, key: str, verdict: str) -> None: ...


@dataclass(frozen=True)
class Progress:
    stage: str
    seconds: float
    enumerated: int
    proved: int
    profiled: int
    best_us: float | None


class NoProvedKernel(Exception):
    """The program was understood, but no candidate for it could be proved."""
