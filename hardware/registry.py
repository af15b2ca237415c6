"""Finds a back end's class by its name, and imports it only then."""

from __future__ import annotations

from importlib import import_module
from typing import Generic, TypeVar

Registered = TypeVar("Registered")


class Registry(Generic[Registered]):
    """`home` names the module of one of ours, which registers its class when it is imported."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._classes: dict[str, Registered] = {}

    def register(self, name: str, registered: Registered) -> None:
        self._classes[name] = registered

    def __getitem__(self, name: str) -> Registered:
        if name not in self._classes and name.isidentifier():
            try:
                import_module(module := self._home.format(name))
            except ModuleNotFoundError as error:
                if not module.startswith(str(error.name)):
                    raise
        return self._classes[name]
