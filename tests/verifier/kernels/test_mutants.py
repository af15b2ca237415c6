from collections import Counter

import pytest
from support.kernels import (
    blocked_scan,
    example,
    graph_of,
    online,
    online_source,
    source_of,
    transposed_product,
)

from benchmarks.mutants import SIZES, subject, tally
from tilewright.hardware.backend import load_target
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search


def by_column(counts):
    columns = Counter()
    for (_, column), count in counts.items():
        columns[column] += count
    return columns


def assert_none_is_proved(counts, at_least):
    columns = by_column(counts)
    assert columns["differ"] >= at_least
    assert not columns["wrongly proved"], counts


@pytest.mark.parametrize("name", ["column_sum", "softmax"])
def test_no_wrong_mutant_of_a_winner_is_proved(trn1, solver, name):
    winner = search(read_source(example(name, **SIZES[name])).graph, trn1, Policy())
    assert_none_is_proved(tally(winner.kernel, winner.variant, trn1, solver, 100), at_least=25)


@pytest.mark.parametrize(
    ("kernel", "source"),
    [
        (blocked_scan(37, nesting="peeled"), source_of("x: f32[4, 37]", "np.cumsum(x, axis=1)")),
        (online(37, weighted=True), online_source(37, weighted=True)),
    ],
    ids=["scan", "rescaling"],
)
def test_no_wrong_mutant_of_a_recurrence_is_proved(trn1, solver, kernel, source):
    assert_none_is_proved(tally(kernel, read_source(source).graph, trn1, solver, 60), at_least=15)


def test_without_the_early_comparison_z3_itself_refuses_the_mutants(trn1, solver):
    kernel, graph = transposed_product(), graph_of("a: f32[300, 64], b: f32[300, 96]", "a.T @ b")
    early, late = (tally(kernel, graph, trn1, solver, 20, compares=c) for c in (True, False))
    assert_none_is_proved(late, at_least=3)
    assert by_column(late)["values refused by Z3"] > by_column(early)["values refused by Z3"]


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("embedding", "trn1"),
        ("write_then_read", "trn1"),
        ("rows_in_order", "cpu"),
        ("nibbles", "cpu"),
    ],
)
def test_no_wrong_mutant_of_a_lookup_an_update_or_an_unpacking_is_proved(solver, name, target):
    kernel, graph, holds = subject(name, target := load_target(target), solver)
    assert_none_is_proved(tally(kernel, graph, target, solver, 40, holds=holds), at_least=5)
