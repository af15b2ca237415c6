"""The form for a new run as it was typed, so that an error loses none of it."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from tilewright.program.errors import InputError
from tilewright.program.json_graph import load_program
from tilewright.program.limits import Limits
from tilewright.server.store.runs import Order
from tilewright.server.web.schemas import PolicyBody, RunRequest
from tilewright.synthesis.policy import Policy

_PAIR = re.compile(r"([^\s,;=]+) ?= ?([^\s,;=\[]+(?: ?\[[^\]]*\])?)[ ,;]*")
_LONGEST_OPTION = 10_000  # characters


@dataclass(frozen=True)
class Draft:
    source: str = ""
    dims: str = ""
    target: str = RunRequest.model_fields["target"].default
    strategy: str = Policy.strategy
    budget: str = ""
    function: str = ""
    inputs: str = ""
    const: str = ""
    workspace_limit: str = ""
    threads: str = ""
    reproducible: bool = False
    reuse_shapes: bool = False
    no_cache: bool = False

    @staticmethod
    def of_form(form: Mapping[str, object]) -> Draft:
        given: dict[str, Any] = {
            field.name: bool(text) if isinstance(field.default, bool) else text
            for field in fields(Draft)
            if isinstance(text := form.get(field.name), str)
        }
        return Draft(**given)

    @staticmethod
    def like(order: Order) -> Draft:
        """The service keeps a program's graph, and not its source."""
        graph, policy = json.loads(order.program), order.policy
        limit, budget = policy.get("workspace_limit"), policy.get("budget")
        return Draft(
            _one_item_to_a_line(graph),
            target=order.target,
            strategy=policy.get("strategy", Policy.strategy),
            budget=f"{budget:g}" if budget else "",
            const=", ".join(policy.get("const", ())),
            workspace_limit="" if limit is None else str(limit),
            threads=str(policy.get("threads", "")),
            reproducible=policy.get("reproducible", False),
            reuse_shapes=policy.get("reuse_shapes", False),
            no_cache=not policy.get("cache", True),
        )

    @property
    def has_more(self) -> bool:
        """Whether any of the rarer options is set."""
        texts = self.function, self.inputs, self.const, self.workspace_limit, self.threads
        return any((*texts, self.reproducible, self.reuse_shapes, self.no_cache))

    def program(self, limits: Limits) -> dict[str, Any]:
        """The field of a request that holds the text."""
        text = self.source.lstrip()
        if not text:
            remedy = "Paste one, upload a file or pick an example."
            raise InputError("empty_source", "there is no program", remedy)
        if not text.startswith("{"):
            return {"source": self.source}
        try:
            return {"graph": json.loads(text)}
        except (ValueError, RecursionError):
            load_program(self.source, limits=limits)  # it says where the fault is
            raise

    def options(self) -> dict[str, Any]:
        """The other fields of a request. Raises `InputError`."""
        policy = Policy.from_json(
            {
                "strategy": self.strategy,
                "budget": _number(float, self.budget, "the budget", "a number of seconds"),
                "workspace_limit": _number(int, self.workspace_limit, "the workspace limit"),
                "threads": _number(int, self.threads, "the number of threads"),
                "const": _words(self.const, "const arguments").replace(",", " ").split(),
                "reproducible": self.reproducible,
                "reuse_shapes": self.reuse_shapes,
            }
        )
        sizes = _pairs(self.dims, "sizes", "M=512, K=256")
        return {
            "function": self.function.strip() or None,
            "dims": {name: _number(int, text, f"the size {name}") for name, text in sizes.items()},
            "inputs": _pairs(self.inputs, "argument types", "x=bf16[512, 2048], y=f32[512]"),
            "target": self.target,
            "policy": PolicyBody(**policy.to_json()),
            "cache": not self.no_cache,
        }


def _one_item_to_a_line(graph: Mapping[str, Any]) -> str:
    def written(value: object) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n    " + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return json.dumps(value)

    return "{\n" + ",\n".join(f'  "{name}": {written(v)}' for name, v in graph.items()) + "\n}\n"


def _number(kind: type[float], text: str, what: str, wanted: str = "a whole number") -> Any:
    try:
        return kind(text) if text.strip() else None
    except ValueError:
        cause = f"{what} cannot be {text[:100]!r}"
        raise InputError("bad_argument", cause, f"Give {wanted}.") from None


def _words(text: str, what: str) -> str:
    if len(text) > _LONGEST_OPTION:
        cause = f"the {what} are past the form's limit of {_LONGEST_OPTION:,} characters"
        raise InputError("bad_argument", cause, "Send the request to /v1/runs instead.")
    return " ".join(text.split())


def _pairs(text: str, what: str, example: str) -> dict[str, str]:
    rest, found = _words(text, what), dict[str, str]()
    while rest:
        if (pair := _PAIR.match(rest)) is None:
            cause = f"in the {what}, {rest[:100]!r} is not NAME=VALUE"
            raise InputError("bad_argument", cause, f"Write them as in {example}.")
        if found.setdefault(pair[1], pair[2]) != pair[2]:
            raise InputError(
                "bad_argument", f"the {what} give {pair[1]} two values", "Give it one."
            )
        rest = rest[pair.end() :]
    return found
