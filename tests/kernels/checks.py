"""Checks a program's kernels against the reference evaluator, under some schedules or under all."""

import functools
import json

import numpy as np

from tests.kernels.command import definitions, write_program


def check_file(path, sizes, tcc, folder, *more):
    return tcc(path, *definitions(sizes), "--check", "--seed", "1", *more)


def check_text(text, sizes, tcc, folder):
    check_file(write_program(folder, text), sizes, tcc, folder)


def check_schedule(schedule, text, sizes, tcc, folder):
    """Two steps, since a kernel must leave its counters as it found them."""
    check_file(write_program(folder, text), sizes, tcc, folder, "--schedule", schedule, "--steps", 2)


def check_norms(schedule, text, tcc, folder, more=()):
    """For gradients through 16-bit weights. Their elements differ so much in size that a few of the small
    ones miss `--check`'s tolerance by rounding alone, fused or not. So each result is judged as a whole, and
    each element against the largest."""
    program = write_program(folder, text)
    tcc(program, *more, "--seed", 1, "--schedule", schedule, "-o", folder / "ours.npz")
    tcc(program, *more, "--seed", 1, "--device", "cpu", "-o", folder / "reference.npz")
    ours, reference = np.load(folder / "ours.npz"), np.load(folder / "reference.npz")
    for name, expected in reference.items():
        error = ours[name].astype("f8") - expected
        for order in (2, np.inf):
            wrong, size = (np.linalg.norm(each.ravel().astype("f8"), order) for each in (error, expected))
            assert wrong <= 0.02 * size + 1e-5, f"{name} is off by {wrong:.3g} of {size:.3g}\n{text}"


def check_every_schedule(text, sizes, tcc, folder):
    """The first is checked against the reference, and the others against the first."""
    more = ("--tune", "off", "--schedules", "--json")
    report = json.loads(check_file(write_program(folder, text), sizes, tcc, folder, *more))
    trials = [trial for kernel in report["kernels"] for trial in kernel["trials"]]
    wrong = [trial for trial in trials if trial["verdict"] != "timed"]
    launches = sum(kernel["bytes"] > 0 for kernel in report["kernels"])
    assert (trials or not launches) and not wrong, wrong


def schedule_checks(label, options):
    if options.every_schedule:
        yield label, check_every_schedule
    for schedule in [] if options.every_schedule else options.schedules:
        yield f"{label}/{schedule}", functools.partial(check_schedule, schedule)


def schedule_tests(label, text, sizes, options):
    for name, check in schedule_checks(label, options):
        yield name, functools.partial(check, text, sizes)
