"""The stand-in for `NKIObject`, the base of the classes that a kernel defines."""

from __future__ import annotations

import dataclasses
from typing import Any


class _Lenient(type):
    """AWS's compiler builds a dataclass from any keywords, and lets fields stay unset."""

    def __call__(cls, *positional: Any, **named: Any) -> Any:
        made: Any = cls
        generated = made.__init__.__code__.co_filename == "<string>"
        if not (generated and dataclasses.is_dataclass(made)):
            return super().__call__(*positional, **named)
        fields = {field.name: field for field in dataclasses.fields(made)}
        if len(positional) > len(fields):
            raise TypeError(f"{cls.__name__} has only {len(fields)} fields")
        instance: Any = object.__new__(cls.mro()[0])
        for name, field in fields.items():
            if field.default_factory is not dataclasses.MISSING:
                vars(instance)[name] = field.default_factory()
        vars(instance).update(zip(fields, positional, strict=False), **named)
        getattr(instance, "__post_init__", lambda: None)()
        return instance


class NKIObject(metaclass=_Lenient):
    def __init__(self, **attributes: Any) -> None:
        vars(self).update(attributes)
