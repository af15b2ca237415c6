"""Reverse-mode differentiation. A gradient is a graph of the same operators as any other."""

from tilewright.program.gradients.backward import gradients
from tilewright.program.gradients.requests import model_with_gradients, with_gradients

__all__ = ["gradients", "model_with_gradients", "with_gradients"]
