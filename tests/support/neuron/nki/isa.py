"""Kernels import it. The simulator has its own."""
