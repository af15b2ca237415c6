from collections import Counter

import pytest
from support.kernels import blocked_scan, example, online, online_source, source_of

from benchmarks.mutants import SIZES, tally
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search


def assert_none_is_proved(counts, at_least):
    columns = Counter()
    for (_, column), count in counts.items():
        columns[column] += count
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
    assert_none_is_proved(tally(kernel, read_source(source).graph, trn1, solver, 100), at_least=25)
