"""The bodies of requests and replies. A field that is published here stays for ever."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from tilewright.server.store.runs import Failure, Run, Status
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


class RunRequest(_Request):
    source: str | None = Field(default=None, description="A NumPy file. It is never executed.")
    graph: dict[str, Any] | None = Field(default=None, description="A JSON graph, instead.")
    function: str | None = Field(default=None, description="Needed if the source has several.")
    dims: dict[str, int] = Field(default={}, examples=[{"M": 512}])
    inputs: dict[str, str] = Field(default={}, examples=[{"x": "bf16[512, 2048]"}])
    target: str = Field(default="trn1", description="A name from `/v1/targets`.")
    policy: PolicyBody = PolicyBody()

    @model_validator(mode="after")
    def _has_one_program(self) -> Self:
        if (self.source is None) == (self.graph is None):
            raise ValueError("give either `source` or `graph`")
        return self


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
