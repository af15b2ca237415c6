"""The dashboard's cookie: an expiry, signed with the token. Any process can check it."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
import time
from functools import cache

COOKIE = "tilewright_session"
LIFETIME_SECONDS = 12 * 3600


def is_token(given: bytes, token: str) -> bool:
    return hmac.compare_digest(given.strip(), token.encode())


def new_session(token: str, lifetime: int = LIFETIME_SECONDS) -> str:
    claim = f"{int(time.time()) + lifetime}.{secrets.token_hex(16)}"
    return f"{claim}.{_signature(claim, token)}"


def is_session(cookie: str, token: str) -> bool:
    parts = re.fullmatch(r"(([0-9]{1,12})\.[0-9a-f]{32})\.([0-9a-f]{64})", cookie)
    if parts is None:
        return False
    return (
        hmac.compare_digest(parts[3], _signature(parts[1], token)) and int(parts[2]) > time.time()
    )


def _signature(claim: str, token: str) -> str:
    return hmac.new(_key(token), claim.encode(), "sha256").hexdigest()


@cache
def _key(token: str) -> bytes:
    """Slow to derive, so that a leaked cookie is a poor means of guessing a short token."""
    return hashlib.pbkdf2_hmac("sha256", token.encode(), b"tilewright session 1", 200_000)
