"""Blocks for any scheduler whose kernels are loops around `Compute` statements."""
