"""Threads that keep a core each, as do the processes that they start.

The command sizes its own pools by the cores that it may use. So it does not overload the machine then, and
compiles a program as one module, which is the least work.
"""

import contextlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

ALL = sorted(os.sched_getaffinity(0))


def pool(jobs):
    """With fewer jobs than cores, each has an equal share."""
    shares = itertools.cycle([ALL[first::jobs] for first in range(min(jobs, len(ALL)))])
    return ThreadPoolExecutor(jobs, initializer=lambda: os.sched_setaffinity(0, next(shares)))


@contextlib.contextmanager
def unpinned():
    """For a long job that now and then has work for many threads, or that tests how they share it."""
    own = os.sched_getaffinity(0)
    os.sched_setaffinity(0, ALL)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)
