"""Reads programs and models into the graph IR."""
