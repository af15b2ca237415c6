"""Finds proved variants of a graph that do less work."""
