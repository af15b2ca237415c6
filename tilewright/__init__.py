"""Tilewright: a superoptimizer for tensor programs."""
