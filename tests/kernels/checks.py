"""Checks a program's kernels against the reference evaluator, under some schedules or under all."""

import functools
import json

from tests.kernels.command import definitions, write_program


def check_file(path, sizes, tcc, folder, *more):
    return tcc(path, *definitions(sizes), "--check", "--seed", "1", *more)


def check_text(text, sizes, tcc, folder):
    check_file(write_program(folder, text), sizes, tcc, folder)


def check_schedule(schedule, text, sizes, tcc, folder):
    """Two steps, since a kernel must leave its counters as it found them."""
    check_file(write_program(folder, text), sizes, tcc, folder, "--schedule", schedule, "--steps", 2)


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
