"""Prints kernel IR as C."""
