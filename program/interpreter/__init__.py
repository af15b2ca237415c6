"""Evaluates graphs and terms with NumPy."""
