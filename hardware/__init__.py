"""Accelerators: target descriptions, the kernel IR, the simulator and the printer."""
