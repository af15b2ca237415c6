"""Reads a chip's target file."""
