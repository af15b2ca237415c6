"""The normal form is trusted, so its values are held against NumPy's on random programs."""

import functools
import math
import random

import numpy as np
from support.random_programs import random_program

from tilewright.program.builders.movement import coordinates
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Apply, Case, Number, Position, Read, Reduction
from tilewright.verifier.algebra.case_split import cases
from tilewright.verifier.algebra.gather import ProofElements
from tilewright.verifier.algebra.reasoning import Reasoner
from tilewright.verifier.algebra.reductions import LEAST_EFFORT, Effort
from tilewright.verifier.smt import text
from tilewright.verifier.smt.context import Context
from tilewright.verifier.smt.solver import Proof

TOTAL = {
    "itself": lambda x: x,
    "reciprocal": lambda x: 1 / x if x else 0,
    "sqrt": lambda x: math.sqrt(abs(x)),
    "log": lambda x: math.log(abs(x)) if x else 0,
}
EFFORTS = [LEAST_EFFORT, Effort(4, {("0", 0): 2, ("0", 1): 3})]


def evaluator(arrays):
    """A normal form may read outside a tensor, but must not depend on what it finds there."""

    def value(term, at):
        return cached(term, frozenset((name, at[name]) for name in term.free))

    @functools.cache
    def cached(term, bound):
        at = dict(bound)
        match term:
            case Number(exact):
                return float(exact)
            case Position(index):
                return index.evaluate(at)
            case Read(tensor, index):
                array, place = arrays[int(tensor)], tuple(i.evaluate(at) for i in index)
                inside = all(0 <= i < n for i, n in zip(place, array.shape, strict=True))
                return float(array[place]) if inside else math.sin(hash(place))
            case Case(guards, then, otherwise):
                return value(then if all(g.evaluate(at) >= 0 for g in guards) else otherwise, at)
            case Apply(function, arguments):
                compute = TOTAL.get(function) or FUNCTIONS[function].numpy
                return float(compute(*(np.float64(value(x, at)) for x in arguments)))
            case Reduction(function, variable, start, stop, body):
                a, b = start.evaluate(at), stop.evaluate(at)
                if function == "add":
                    parts = (value(body, at | {variable: k}) for k in range(*sorted((a, b))))
                    return math.fsum(parts) * (1 if a <= b else -1)
                low, high = sorted((a, b - 1))
                return max(value(body, at | {variable: k}) for k in range(low, high + 1))

    return value


def check(seed, solver):
    source, arguments = random_program(seed, (("f32",),), (1, 2, 3, 4, 6))
    graph, chance, scope = read_source(source).graph, random.Random(seed), {}
    exec(source, scope)
    generator = np.random.default_rng(seed)
    arrays = [generator.standard_normal(shape) for _, shape in arguments.values()]
    result, wanted = graph.outputs[0], scope["f"](*arrays)
    wanted = np.asarray(wanted[0] if isinstance(wanted, tuple) else wanted)
    axes = {str(i): n for i, n in zip(coordinates(wanted.ndim), wanted.shape, strict=True)}
    at = {name: chance.randrange(extent) for name, extent in axes.items()}
    elsewhere = text.negation(text.all_of(text.equal(Index.of(i), Index.of(at[i])) for i in at))
    context = Context(Proof(solver)).ranging({i: Index.of(n) for i, n in axes.items()})
    elements = ProofElements({node: str(n) for n, node in enumerate(graph.inputs)})
    pieces = cases((elements.of(result, coordinates(wanted.ndim)),), context)
    [term] = [term for (term,), inside in pieces if not inside.proves(elsewhere, "")]
    for effort in EFFORTS:
        forms = Reasoner(context.proof, effort).forms
        found = evaluator(arrays)(forms.term(forms(term)), at)
        assert np.isclose(found, wanted[tuple(at.values())], rtol=1e-7, atol=1e-9), source


def test_normal_forms_have_the_values_that_numpy_gives(solver):
    for seed in range(150):
        check(seed, solver)
