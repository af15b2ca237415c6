"""Hash-consing: equal values are one object, so comparing them is comparing pointers."""

from __future__ import annotations

import itertools
import threading
from typing import Any
from weakref import WeakValueDictionary

_known: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_lock = threading.RLock()
_serials = itertools.count()


class Interned(type):
    """A metaclass. Instances are built from positional, hashable arguments, and get a `serial`
    that is larger than that of anything they were built from."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        found = _known.get(key)
        if found is None:
            made = super().__call__(*fields)
            with _lock:
                vars(made)["serial"] = next(_serials)
                found = _known.setdefault(key, made)
        return found
