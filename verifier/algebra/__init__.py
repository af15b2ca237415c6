"""Proves terms equal over the reals."""
