"""Writes `on_device.py`, which tests and times kernels on a Trainium."""
