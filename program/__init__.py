"""Tensor programs: operators, the graph, its readers and the reference interpreter."""
