"""What can be configured. Each field is read from the variable `TILEWRIGHT_<FIELD>`."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from tilewright.program.data_folder import usual_folder
from tilewright.program.errors import InputError
from tilewright.program.limits import Limits
from tilewright.synthesis.driver.children import ChildLimits

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_USUAL = Limits()
_SECRETS = ("database_url", "broker_url", "token")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TILEWRIGHT_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=usual_folder)
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    token: SecretStr | None = None

    # Limits on a program, wherever it is read.
    max_source_bytes: PositiveInt = _USUAL.source_bytes
    max_nesting: PositiveInt = _USUAL.nesting
    max_nodes: PositiveInt = _USUAL.nodes
    max_rank: PositiveInt = _USUAL.rank
    max_elements: PositiveInt = _USUAL.elements
    max_steps: PositiveInt = _USUAL.steps
    max_call_depth: PositiveInt = _USUAL.call_depth
    max_integer_bits: PositiveInt = _USUAL.integer_bits

    # Limits of the service.
    max_upload_bytes: PositiveInt = 4 << 30
    max_store_bytes: PositiveInt = 32 << 30
    max_reading_seconds: Annotated[Seconds, Field(le=120)] = 60
    max_queued_runs: PositiveInt = 10_000
    max_verifications: PositiveInt = 8
    max_budget_seconds: Seconds = 3600
    max_wait_seconds: Seconds = 600
    max_overrun_seconds: Seconds = 120
    max_memory_bytes: PositiveInt = 4 << 30
    max_attempts: PositiveInt = 3

    # How it runs.
    searches_per_model: PositiveInt = 1
    lease_seconds: Seconds = 10
    drain_seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 10
    outage_seconds: Seconds = 60
    retention_days: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 30  # 0 keeps all
    search_niceness: Annotated[int, Field(ge=0, le=19)] = 10
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "json", "text"] = "auto"

    @field_validator("token", mode="before")
    @classmethod
    def _blank_is_no_token(cls, token: object) -> object:
        return token.strip() or None if isinstance(token, str) else token

    @field_validator(*_SECRETS, mode="before")
    @classmethod
    def _is_text(cls, secret: object) -> object:
        """Or else whatever first encodes it fails, and quotes the character."""
        if isinstance(secret, str) and secret.encode(errors="replace").decode() != secret:
            raise ValueError("it is not UTF-8")
        return secret

    @property
    def limits(self) -> Limits:
        return Limits(
            **{limit.name: getattr(self, f"max_{limit.name}") for limit in fields(Limits)}
        )

    @property
    def child_limits(self) -> ChildLimits:
        return ChildLimits(self.search_niceness, self.max_memory_bytes, self.max_overrun_seconds)

    def without_secrets(self) -> Settings:
        """For a child process, which needs only the database."""
        return self.model_copy(update={"token": None, "broker_url": None})


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        variable = f"TILEWRIGHT_{first['loc'][0]}".upper()
        value = "what it is" if first["loc"][0] in _SECRETS else repr(first["input"])
        cause = f"{variable} cannot be {value}: {first['msg'].lower()}"
        raise InputError("bad_setting", cause, "Correct the variable, or unset it.") from None
