"""Compares a kernel with NumPy, allowing for the rounding that its program asks for."""

import numpy as np
from support.kernels import assert_matches_numpy, outputs_of, random_inputs

from tilewright.program.frontends.numpy import read_source
from tilewright.program.interpreter.graph import interpret


def assert_as_accurate_as_its_source(source, kernel, target):
    """Element by element; or, where a difference of rounded values cancels, with a worst error
    of at most twice that of the program when each of its steps is rounded to its dtype."""
    try:
        assert_matches_numpy(source, kernel, target)
    except AssertionError:
        program, scope = read_source(source), {}
        exec(source, scope)
        inputs = random_inputs(program.graph)
        exact = scope[program.name](*(np.asarray(array, np.float64) for array in inputs))
        found = outputs_of(kernel, target, inputs)
        plain = interpret(program.graph, inputs, rounded=True)
        for results in zip(exact if program.returns_tuple else [exact], found, plain, strict=True):
            wanted, *others = (np.nan_to_num(r, nan=1e30, posinf=1e9, neginf=-1e9) for r in results)
            ours, theirs = (np.abs(other - wanted).max() for other in others)
            if ours > 2 * theirs + 1e-4 * np.abs(wanted[np.abs(wanted) < 1e9]).max(initial=0):
                raise
