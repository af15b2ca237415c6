"""Prints kernels as Triton."""
