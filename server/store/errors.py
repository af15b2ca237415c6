"""The ways in which the store fails."""

from __future__ import annotations

from tilewright.program.errors import InputError

FULL, DAMAGED, PAST_LIMIT = "store_full", "store_damaged", "store_limit"
_REMEDY = "Set TILEWRIGHT_HOME to a folder that you can write, or correct TILEWRIGHT_DATABASE_URL."


class StoreError(InputError):
    """The database cannot be used: bad input to a command, and an outage to the service."""

    @classmethod
    def about(cls, where: object, reason: object, remedy: str = _REMEDY) -> StoreError:
        return cls("store_unavailable", f"cannot use {where}: {reason}", remedy)

    @classmethod
    def full(cls, where: object) -> StoreError:
        remedy = "Free some space on it; `tilewright cache prune --older-than DAYS` deletes runs."
        return cls(FULL, f"the disk of {where} is full", remedy)

    @classmethod
    def past_limit(cls, where: object, most: int) -> StoreError:
        cause = f"{where} has no room within its size limit of {most:,} bytes"
        remedy = "Delete runs, as with `tilewright cache prune --older-than DAYS`, or raise "
        return cls(PAST_LIMIT, cause, f"{remedy}TILEWRIGHT_MAX_STORE_BYTES.")
