"""Reads torch's ATen operators."""
