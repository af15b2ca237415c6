"""The reader of NumPy source. It interprets the syntax tree, and never executes the program."""

from tilewright.program.frontends.numpy.entry import read_source

__all__ = ["read_source"]
