"""How to search: the one model behind the Python API, the HTTP schema, the flags and the form.

Pydantic reads the dataclass and its fields' metadata. It is loaded only to check a policy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from tilewright.program.errors import InputError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

# Part of every cache key: raise it when a search could find another winner than before.
OPTIMIZER_VERSION = "7"
PROGRAM_BUDGET, MODEL_BUDGET = 60.0, 600.0  # seconds
MOST_THREADS = 256

Strategy = Literal["profile", "heuristic", "cached"]
NAMING = "const", "inplace"  # the options that name arguments
_IN_WORDS = {"workspace_limit": "workspace limit", "threads": "number of threads"}


def _option(default: object, description: str, wanted: str, **rules: object) -> Any:
    about = {"description": description, "wanted": wanted, "strict": True}
    return field(default=default, metadata=about | rules)


@dataclass(frozen=True)
class Policy:
    """How to search."""

    __pydantic_config__: ClassVar[dict[str, object]] = {"extra": "forbid"}

    strategy: Strategy = _option(  # noqa: RUF009
        "profile",
        "profile searches; heuristic takes the estimate's first choice; cached takes the cached "
        "winner, or else the heuristic's, and writes nothing.",
        f"one of: {', '.join(get_args(Strategy))}",
        strict=None,
    )
    budget: float | None = _option(
        None,
        "Return the best kernel found in this many seconds: by default 60, and 600 for a model.",
        "a positive number of seconds",
        gt=0,
        allow_inf_nan=False,
    )
    reproducible: bool = _option(
        False, "Give the same kernel each time: no clock decides.", "True or False"
    )
    workspace_limit: int | None = _option(
        None, "The most bytes of scratch outside the chip.", "0 or more whole bytes", ge=0
    )
    const: tuple[str, ...] = _option(
        (), "Arguments that are weights, to be prepared once.", 'names, as in ["w"]', strict=False
    )
    inplace: tuple[str, ...] = _option(
        (),
        "Arguments that the function assigns to and returns, to be updated in place.",
        'names, as in ["cache"]',
        strict=False,
    )
    reuse_shapes: bool = _option(
        False, "Adapt the winner of the nearest cached shape.", "True or False"
    )
    tune_baseline: bool = _option(
        False, "Tune and prove the baseline in full, even where it cannot win.", "True or False"
    )
    threads: int | None = _option(
        None,
        "For the cpu target: by default, one for each core.",
        f"a whole number from 1 to {MOST_THREADS}",
        ge=1,
        le=MOST_THREADS,
    )

    def __post_init__(self) -> None:
        for option in NAMING:
            object.__setattr__(self, option, tuple(sorted(set(getattr(self, option)))))

    @staticmethod
    def of(given: Mapping[str, Any]) -> Policy:
        """From a user's or a stored record's values. Raises `InputError`."""
        from pydantic import ValidationError

        plain = {name: _plain(value, name in NAMING) for name, value in given.items()}
        try:
            return _adapter().validate_python(plain)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
        wanted = {own.name: own.metadata["wanted"] for own in fields(Policy)}
        if name not in wanted:
            remedy = f"Choose from: {', '.join(wanted)}."
            raise InputError("bad_argument", f"a policy has no {name[:100]!r}", remedy)
        cause = f"the {_IN_WORDS.get(name, name)} cannot be {repr(given[name])[:100]}"
        raise InputError("bad_argument", cause, f"Give {wanted[name]}.")

    @property
    def program_budget(self) -> float:
        return PROGRAM_BUDGET if self.budget is None else self.budget

    @property
    def model_budget(self) -> float:
        return MODEL_BUDGET if self.budget is None else self.budget

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {option: list(getattr(self, option)) for option in NAMING}


def _plain(value: Any, is_names: bool) -> object:
    """NumPy's numbers as Python's, and one name, or a mapping's keys, as a list of names."""
    if is_names and isinstance(value, str | Mapping):
        return [value] if isinstance(value, str) else list(value)
    return value.item() if getattr(value, "shape", None) == () else value


@cache
def _adapter() -> TypeAdapter[Policy]:
    from pydantic import TypeAdapter

    return TypeAdapter(Policy)
