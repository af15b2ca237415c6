"""Reads StableHLO as JAX writes it."""
