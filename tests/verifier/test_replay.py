"""Only well-formed terms and lemmas are built from a certificate."""

import pytest

from tilewright.hardware.ir.serialize import TermTable
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import Lookup, Position, Read
from tilewright.verifier.kernels.lookups import for_proof
from tilewright.verifier.replay import Replay

K, N = [0, ["k", 1]], [0, ["n", 1]]
# 0 is x[k], 1 is the number 1, and 2 is a link that starts from x[k].
ROWS = [[["read", "x"], [], [K]], [["constant", "1"], [], []], [["link"], [1, 1, 0], []]]


def test_a_scan_and_an_equation_of_links_are_well_formed():
    Replay([*ROWS, [["fold", "linear", "j"], [2], [[0], N]], [["apply", "equal"], [2, 2], []]])


def test_a_lookup_as_a_kernels_proof_sees_it_is_well_formed():
    lookup = Lookup(Read("x", (ZERO,)), Position(Index.of("k")), Index.of(1), Index.of(9))
    place = (table := TermTable()).place(term := for_proof(lookup))
    assert Replay(table.rows).term(place) is term


@pytest.mark.parametrize(
    "row",
    [
        [["fold", "multiply", "k"], [0], [[0], N]],
        [["fold", "linear", "k"], [0], [[0], N]],
        [["fold", "add", "j"], [2], [[0], N]],
        [["fold", "linear", "k"], [2], [[0], N]],
        [["apply", "exp"], [2], []],
        [["link"], [2, 1, 1], []],
        [["apply", "exp"], [0, 0], []],
        [["apply", "implies"], [0, 0, 0], []],
        [["apply", "and"], [], []],
        [["apply", "lookup"], [0], []],
        [["apply", "lookup"], [0, 2], []],
        [["apply", "link"], [0, 0, 0], []],
        [["apply", "exp"], [-1], []],
        [["constant", "add"], [], []],
        [["constant", "1e999999999"], [], []],
        [["position"], [], [[0.5, ["k", 1]]]],
        [["position"], [], [[0, [{"dividend": K, "divisor": 0}, 1]]]],
        [["position"], [], [[0, [{"dividend": [0, ["k", 2]], "divisor": 2}, 1]]]],
    ],
)
def test_a_malformed_term_is_refused(row):
    with pytest.raises(ValueError):
        Replay([*ROWS, row])


@pytest.mark.parametrize(
    ("claims", "citations", "instances"),
    [
        ([2], [], []),
        ([-1], [], []),
        ([1], [[-1, {}]], []),
        ([1], [], [["exp", [2]]]),
        ([1], [], [["exp", [0, 0]]]),
        ([1], [], [["linearity", [0]]]),
        ([1], [], [["exp_of_multiple", [0, 0]]]),
        ([1], [], [["exp_of_multiple", [0, 10**9]]]),
    ],
)
def test_a_malformed_lemma_is_refused(claims, citations, instances):
    stored = {"answers": [[[claims, citations, instances, [], False, False]]], "queries": []}
    with pytest.raises(ValueError):
        Replay(ROWS).proved(lambda _, prover: list(prover.arguments(None)), stored)
