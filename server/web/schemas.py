"""The bodies of requests and replies. A field that is published here stays for ever."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tilewright.server.job import REPORT_VERSION
from tilewright.server.store.runs import Failure, Run, Status
from tilewright.server.verification import DEFAULT_BUDGET
from tilewright.synthesis.policy import Policy


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class PolicyBody(_Request):
    budget: float = Field(
        default=Policy().budget,
        gt=0,
        allow_inf_nan=False,
        description="Seconds of search, after which the best kernel so far is returned.",
    )


class Side(_Request):
    """One program."""

    source: str | None = Field(default=None, description="A NumPy file. It is never executed.")
    graph: dict[str, Any] | None = Field(default=None, description="A JSON graph, instead.")
    function: str | None = Field(default=None, description="Needed if the source has several.")

    @model_validator(mode="after")
    def _has_one_program(self) -> Self:
        if (self.source is None) == (self.graph is None):
            raise ValueError("give either `source` or `graph`")
        return self


class RunRequest(Side):
    dims: dict[str, int] = Field(default={}, examples=[{"M": 512}])
    inputs: dict[str, str] = Field(default={}, examples=[{"x": "bf16[512, 2048]"}])
    target: str = Field(default="trn1", description="A name from `/v1/targets`.")
    policy: PolicyBody = PolicyBody()


class VerifyRequest(_Request):
    source: str | None = Field(default=None, description="A NumPy file with both functions.")
    left: str | Side = Field(default="left", description="A function of `source`, or a program.")
    right: str | Side = Field(default="right", description="The same, to replace `left`.")
    dims: dict[str, int] = Field(default={}, examples=[{"M": 512}])
    inputs: dict[str, str] = Field(default={}, examples=[{"x": "bf16[512, 2048]"}])
    budget: float = Field(
        default=DEFAULT_BUDGET,
        gt=0,
        allow_inf_nan=False,
        description="Seconds after which the verdict is `unknown`.",
    )

    @model_validator(mode="after")
    def _has_two_programs(self) -> Self:
        sides = self.left, self.right
        if (self.source is None) == any(isinstance(side, str) for side in sides):
            raise ValueError("give `source`, or else both `left` and `right` as objects")
        graphs = [side for side in sides if isinstance(side, Side) and side.source is None]
        if any(side.function or self.dims or self.inputs for side in graphs):
            raise ValueError("`function`, `dims` and `inputs` do not apply to a graph")
        return self


class FloatGate(BaseModel):
    passed: bool
    trials: int
    reason: str | None


class Difference(BaseModel):
    """The first element that differs. `inf`, `-inf` and `nan` are strings."""

    result: int
    index: list[int]
    left: float | str
    right: float | str


class VerifyReply(BaseModel):
    version: int = REPORT_VERSION
    left: str
    right: str
    verdict: Literal["proved", "refuted", "unknown"]
    reason: str | None
    seconds: float
    float_safe: bool
    float_gate: FloatGate
    queries: int = 0
    difference: Difference | None = None
    proof: dict[str, str] = Field(default={}, description="The files of `proof/`, by name.")
    counterexample: str | None = Field(default=None, description="An `.npz` file, in base64.")


class RunReply(BaseModel):
    id: str
    status: Status
    function: str
    target: str
    policy: dict[str, Any]
    attempts: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    report: dict[str, Any] | None
    error: Failure | None
    artifacts: list[str]

    @classmethod
    def of(cls, run: Run) -> Self:
        return cls.model_validate(vars(run) | {"artifacts": list(run.artifacts)})


class Health(BaseModel):
    status: Literal["ok"]


class ProblemBody(BaseModel):
    """RFC 9457 problem details. `detail` is for people, and `code` is stable."""

    type: str = "about:blank"
    title: str
    status: int
    code: str
    detail: str
    line: int | None = None
    column: int | None = None
