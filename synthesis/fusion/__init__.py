"""Partitions a graph into stages, each of them one loop nest."""
