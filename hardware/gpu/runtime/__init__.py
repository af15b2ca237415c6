"""Compiles, times and runs Triton kernels."""
