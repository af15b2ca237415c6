"""Turns a plan for `cpu` into a C library that needs no Python."""
