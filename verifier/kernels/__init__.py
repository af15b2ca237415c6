"""Proves that a kernel computes its program."""
