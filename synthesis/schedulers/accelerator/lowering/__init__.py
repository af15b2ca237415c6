"""Lowers a schedule to calls of a chip's instructions."""
