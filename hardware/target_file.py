"""What all target files share: where they are, and how one builds on another."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from tilewright.program.errors import InputError, Place

INSTALLED = ("trn1", "trn2", "cpu", "h100", "cuda")
_FOLDER = Path(__file__).parent / "targets"
Toml = dict[str, Any]


class Table(BaseModel, extra="forbid", allow_inf_nan=False):
    """Of a back end's schema for its files."""


@dataclass(frozen=True, eq=False)
class TargetFile:
    """With `extends` and `remove` carried out. `tables` has all keys but `backend`."""

    backend: str
    tables: Toml
    place: Place
    installed: bool


@cache
def installed_file(name: str) -> TargetFile:
    path = _FOLDER / f"{name}.toml"
    return replace(read_target_file(path), place=Place(path.name), installed=True)


def read_target_file(path: Path) -> TargetFile:
    """A fault is a ValueError with its key."""
    tables = _extended(path, ())
    return TargetFile(str(tables.pop("backend", "accelerator")), tables, Place(str(path)), False)


def is_target_file(name_or_path: str) -> bool:
    return name_or_path.lower().endswith(".toml")


def bad_target(cause: str, place: Place) -> InputError:
    remedy = "Correct the target file; docs/reference/targets.md describes its keys."
    return InputError("bad_target", cause, remedy, place)


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Name the key in any error that reading its value raises."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{key}: {error} is not defined") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{key}: {error}") from None


def _extended(path: Path, children: tuple[Path, ...]) -> Toml:
    if path.resolve() in children:
        raise ValueError(f"{path.name} extends itself")
    own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    base: Toml = {}
    if "extends" in own:
        with naming("extends"):
            base = _extended(_parent(own.pop("extends"), path), (*children, path.resolve()))
        for key in ("version", "name", "description"):  # each file states its own
            base.pop(key, None)
    with naming("remove"):
        _remove(base, own.pop("remove", []))
    return merged(base, own)


def _parent(name: object, child: Path) -> Path:
    if name in INSTALLED:
        return _FOLDER / f"{name}.toml"
    if isinstance(name, str) and (child.parent / name).is_file():
        return child.parent / name
    raise ValueError(f"{name!r} is no file, and none of {', '.join(INSTALLED)}")


def _remove(tables: Toml, keys: object) -> None:
    if not isinstance(keys, list):
        raise ValueError('give a list of keys, such as ["ports.sbuf"]')
    for key in keys:
        *outer, last = str(key).split(".")
        table: Any = tables
        for name in outer:
            table = table.get(name) if isinstance(table, dict) else None
        if not isinstance(table, dict) or table.pop(last, None) is None:
            raise ValueError(f"'{key}' is not inherited")


def merged(base: Toml, own: Toml) -> Toml:
    """Tables are merged key by key. Any other value replaces the inherited one. A chip has each
    instruction that its own file describes, unless that says otherwise."""
    both = {key: value for key, value in base.items() if (key, value) != ("available", False)}
    for key, value in own.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        both[key] = merged(base[key], value) if nested else value
    return both
