"""No caller starves another."""

import uuid

import pytest

from tilewright.server.store import batches, leases, runs, turns
from tilewright.server.store.batches import NewEntry
from tilewright.server.store.runs import QueuedRun
from tilewright.server.store.turns import QueueFull

ROOM = 10_000


def queued_run(name):
    return QueuedRun(uuid.uuid4().hex, name, "trn1", {}, b"{}")


def batch(database, name, size, room=ROOM):
    batches.add(database, name, [NewEntry(name, queued_run(name)) for _ in range(size)], room)


def served(database, count):
    return "".join(
        runs.get(database, leases.claim(database, 60).run).function for _ in range(count)
    )


def test_single_runs_alternate_with_batches_and_batches_with_each_other(database):
    batch(database, "A", 20)
    assert served(database, 3) == "AAA"
    batch(database, "B", 3)
    for _ in range(4):
        runs.enqueue(database, queued_run("s"), ROOM)
    assert served(database, 13) == "sAsAsBsABABAA"


def test_no_stream_of_single_runs_or_small_batches_starves_a_batch(sqlite):
    batch(sqlite, "A", 3)
    sequence = ""
    for _ in range(8):
        runs.enqueue(sqlite, queued_run("s"), ROOM)
        batch(sqlite, "b", 1)
        sequence += served(sqlite, 2)
    assert sequence.count("A") == 3 and sequence.count("s") == 8


def test_a_batch_that_fills_the_queue_leaves_single_runs_their_room(database):
    batch(database, "A", 2, room=2)
    for _ in range(2):
        runs.enqueue(database, queued_run("s"), 2)
    with pytest.raises(QueueFull):
        runs.enqueue(database, queued_run("s"), 2)
    with pytest.raises(QueueFull):
        batch(database, "B", 1, room=2)


def test_choosing_a_run_takes_no_more_steps_in_a_longer_queue(sqlite):
    def steps():
        taken = []
        with sqlite.reading() as connection:
            driver = connection.connection.driver_connection
            driver.set_progress_handler(lambda: taken.append(1), 1)
            turns.next_run(connection)
            driver.set_progress_handler(None, 1)
        return len(taken)

    runs.enqueue(sqlite, queued_run("s"), ROOM)
    batch(sqlite, "A", 2)
    few = steps()
    batch(sqlite, "B", 1000)
    assert 0 < steps() <= few
