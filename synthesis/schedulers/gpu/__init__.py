"""Schedules stages as Triton kernels."""
