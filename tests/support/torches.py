"""Torch for the tests that need it. It is optional, except in CI."""

import os
from importlib.util import find_spec

import pytest

if find_spec("torch") is None and not os.environ.get("CI"):
    pytest.skip("torch is not installed: run `make torch`", allow_module_level=True)

import torch

__all__ = ["torch"]
