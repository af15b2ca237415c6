"""Compiles C, and loads it into this process."""
