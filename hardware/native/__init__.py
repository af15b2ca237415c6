"""Kernels as C: printed, compiled, loaded and measured on this machine."""
