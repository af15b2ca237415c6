"""Finds the described instructions that compute a pattern."""
