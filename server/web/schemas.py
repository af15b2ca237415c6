"""The bodies of requests and replies. A field that is published here stays for ever."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    TypeAdapter,
    model_validator,
)

from tilewright.program.frontends.json_format import Document
from tilewright.server.store.batches import LONGEST_NAME, Batch
from tilewright.server.store.runs import Failure, Run, Status
from tilewright.server.web.report_schemas import ModelReport, ProgramReport
from tilewright.synthesis.driver.batch_table import Row
from tilewright.synthesis.driver.compile import REPORT_VERSION
from tilewright.synthesis.driver.verify import DEFAULT_BUDGET
from tilewright.synthesis.policy import NAMING, Policy

_MOST_ENTRIES = 10_000
Range = Annotated[
    str,
    Field(
        pattern=r"^[0-9]{1,18}(:[0-9]{1,18}){1,2}$",
        description="A size left to run time: low:high, or low:usual:high.",
    ),
]

_LISTS = ("dims", "inputs", "grad", "external_data", "runs")
_MODEL_FIELDS = ("filename", "external_data", "spare_dims")
_TEXT = r"^[^\x00]+$"  # PostgreSQL stores no NUL
DIGEST = r"^[0-9a-f]{64}$"
Digest = Annotated[str, Field(pattern=DIGEST, description="The SHA-256 of a blob.")]
Name = Annotated[str, Field(pattern=_TEXT, max_length=LONGEST_NAME)]


@dataclass(frozen=True)
class _DescribedAs:
    """Only the document has this type. A graph's own reader gives better errors, and a stored
    report must be served as it is, whichever release wrote it."""

    described: Any

    def __get_pydantic_json_schema__(self, _: object, handler: GetJsonSchemaHandler) -> Any:
        return handler(TypeAdapter(self.described).core_schema)


JsonGraph = Annotated[dict[str, Any], _DescribedAs(Document)]
Report = Annotated[dict[str, Any], _DescribedAs(ProgramReport | ModelReport)]


def _parts_of(policy: object) -> list[object]:
    return [policy, *map(policy.get, NAMING)] if isinstance(policy, dict) else []


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _is_small(cls, given: object) -> object:
        """Listing a fault for each of a million entries would take seconds and gigabytes."""
        if isinstance(given, dict):
            for part in (given, *map(given.get, _LISTS), *_parts_of(given.get("policy"))):
                if isinstance(part, dict | list) and len(part) > _MOST_ENTRIES:
                    raise ValueError(f"a part is past the limit of {_MOST_ENTRIES:,} entries")
        return given


class Side(_Request):
    """One program."""

    source: str | None = Field(default=None, description="A NumPy file. It is never executed.")
    graph: JsonGraph | None = Field(default=None, description="A JSON graph, instead.")
    function: str | None = Field(default=None, description="Needed if the source has several.")

    @model_validator(mode="after")
    def _has_one_program(self) -> Self:
        if (self.source is None) == (self.graph is None):
            raise ValueError("give either `source` or `graph`")
        return self


class Origin(_Request):
    """What a graph was read from. It is kept for the dashboard, and never read as a program."""

    source: str | None = None
    function: str | None = None
    dims: dict[str, int | Range] = {}
    inputs: dict[str, str] = {}
    grad: list[str] = []


class RunRequest(Side):
    """One program, or one model."""

    model: Digest | None = Field(
        default=None, description="An ONNX or StableHLO model's blob, instead."
    )
    filename: Name = Field(
        default="model.onnx",
        description="Names the model's plan. One that ends in `.mlir` is StableHLO.",
    )
    external_data: dict[Name, Digest] = Field(
        default={}, description="Blobs, by the relative names that the model has for them."
    )
    spare_dims: bool = Field(default=False, description="Pass over `dims` that the model lacks.")
    dims: dict[str, int | Range] = Field(default={}, examples=[{"M": 512}])
    inputs: dict[str, str] = Field(default={}, examples=[{"x": "bf16[512, 2048]"}])
    grad: list[str] = Field(
        default=[], description="Arguments by which to differentiate the first result."
    )
    origin: Origin | None = Field(default=None, description="What `graph` was read from.")
    target: str = Field(default="trn1", description="A name from `/v1/targets`.")
    policy: Policy = Policy()
    cache: bool = Field(default=True, description="Use, and add to, what was learned before.")

    def _subjects(self) -> dict[str, object]:
        return {"source": self.source, "graph": self.graph, "model": self.model}

    @model_validator(mode="after")
    def _has_one_program(self) -> Self:
        if sum(given is not None for given in self._subjects().values()) != 1:
            *others, last = (f"`{name}`" for name in self._subjects())
            raise ValueError(f"give one of {', '.join(others)} and {last}")
        if self.model and self.function is not None:
            raise ValueError("`function` chooses among those of `source`, but this is a model")
        if self.origin and self.graph is None:
            raise ValueError("`origin` applies only to a `graph`")
        for name in () if self.model else _MODEL_FIELDS:
            if getattr(self, name) != RunRequest.model_fields[name].default:
                raise ValueError(f"`{name}` applies only to a `model`")
        return self


class EntryError(_Request):
    code: str = Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=64, examples=["syntax_error"])
    detail: Name


class BatchEntry(RunRequest):
    name: Name | None = Field(default=None, description="By default the function's or model's.")
    error: EntryError | None = Field(
        default=None, description="Instead of a program: why the client could not read it."
    )

    def _subjects(self) -> dict[str, object]:
        return super()._subjects() | {"error": self.error}


class BatchRequest(_Request):
    name: Name | None = None
    runs: list[BatchEntry] = Field(min_length=1, max_length=_MOST_ENTRIES, fail_fast=True)


class VerifyRequest(_Request):
    source: str | None = Field(default=None, description="A NumPy file with both functions.")
    left: str | Side = Field(default="left", description="A function of `source`, or a program.")
    right: str | Side = Field(default="right", description="The same, to replace `left`.")
    dims: dict[str, int | Range] = Field(default={}, examples=[{"M": 512}])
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
    kind: str
    status: Status
    function: str
    target: str
    policy: dict[str, Any]
    dims: dict[str, int | Range] = Field(default={}, description="The sizes that were given.")
    inputs: dict[str, str] = Field(
        default={}, description="Each argument's type. For a model, those that were given."
    )
    name: str | None = Field(description="Its name as an entry of a batch.")
    batch: str | None = Field(description="That batch's id.")
    attempts: int
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    progress: dict[str, Any] | None = Field(description="The search's latest word.")
    report: Report | None = Field(description="Once it has succeeded. `kind` says which.")
    error: Failure | None
    artifacts: list[str]

    @classmethod
    def of(cls, run: Run, **more: object) -> Self:
        return cls.model_validate(vars(run) | (run.sizes or {}) | {"artifacts": run.files} | more)


class RunPage(BaseModel):
    runs: list[RunReply] = Field(description="Newest first.")
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class BlobReply(BaseModel):
    digest: Digest
    size: int


class EntryReply(RunReply):
    name: str


class BatchSummary(BaseModel):
    id: str
    name: str | None
    status: Status = Field(description="Once all runs have ended, the worst of theirs.")
    counts: dict[Status, int] = Field(description="How many runs have each status.")
    created_at: datetime
    ended_at: datetime | None

    @classmethod
    def of(cls, batch: Batch, **more: object) -> Self:
        return cls.model_validate(vars(batch) | {"status": batch.status} | more)


class BatchReply(BatchSummary):
    runs: list[EntryReply] = Field(description="In the order in which they were given.")

    @classmethod
    def with_runs(cls, batch: Batch, entries: Sequence[tuple[str, Run]]) -> Self:
        return cls.of(batch, runs=[EntryReply.of(run, name=name) for name, run in entries])


class BatchPage(BaseModel):
    batches: list[BatchSummary] = Field(description="Newest first.")
    next: str | None = Field(description="Pass it as `cursor` for the next page.")


class BatchTable(BaseModel):
    version: int
    target: str
    succeeded: int
    failed: int
    rows: list[Row]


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
