"""Checks and times compiled kernels on this machine, for any back end that builds them."""
