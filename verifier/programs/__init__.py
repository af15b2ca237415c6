"""Proves rewrites, instruction choices and pairs of programs."""
