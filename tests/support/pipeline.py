"""Single steps of the pipeline, for tests that need no whole search."""

from tilewright.hardware.backend import backend_of
from tilewright.synthesis.context.budget import Budget
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.context.session import Session
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.schedulers.base import scheduler_for


def scheduler_of(graph, target, solver=None):
    return scheduler_for(graph, Context(target, Policy(), Session(solver), Budget(1e9)))


def partitioner_of(target):
    return scheduler_of(None, target).partitioner


def printed(kernel, target, program):
    return backend_of(target).emit([(kernel, program)])


def faults(kernel, target):
    return list(backend_of(target).faults(kernel))
