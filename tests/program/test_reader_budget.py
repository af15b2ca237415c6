"""The processor time that a reading may take."""

import gc
import sys
import time
import types

import pytest

from tilewright.program.errors import InputError
from tilewright.program.limits import DEFAULT_LIMITS
from tilewright.program.reader.budget import Budget


@pytest.mark.parametrize("chore", ["collection", "import"])
def test_a_chore_of_the_process_is_not_held_against_the_program(chore, monkeypatch):
    now = [0]
    monkeypatch.setattr(time, "thread_time", lambda: now[0])
    budget = Budget(DEFAULT_LIMITS)
    now[0] += 60
    if chore == "collection":
        gc.collect()
    else:
        monkeypatch.setitem(sys.modules, "imported_meanwhile", types.ModuleType("imported"))
    budget.spend(100)
    now[0] += 60
    with pytest.raises(InputError, match="steps"):
        budget.spend(100)
