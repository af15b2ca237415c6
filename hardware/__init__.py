"""Targets, the kernel IR, and the back ends that print, time and run its kernels."""
