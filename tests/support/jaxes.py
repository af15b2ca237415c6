"""JAX for the tests that need it. It is optional, except in CI."""

import os
from importlib.util import find_spec

import pytest

if find_spec("jax") is None and not os.environ.get("CI"):
    pytest.skip("JAX is not installed: run `make jax`", allow_module_level=True)

import jax

__all__ = ["jax"]
