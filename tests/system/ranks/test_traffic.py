"""What the plans send is what a textbook's would, and with one rank marks cost nothing. Nothing runs here."""

import re
from collections import Counter

import pytest

from tests.system.models import test_models as models
from tests.system.ranks.test_models import GPT2, LLAMA

RANKS = 4


def plan_of(sim, source, *arguments, ranks=RANKS):
    done = sim.run(source, *arguments, "--emit", "plan", "--gpus", ranks)
    assert "gathers" not in done.stderr
    return done.stdout


def collectives(plan):
    """The kind of each, and the bytes of each tensor that it moves."""
    found = re.findall(r"(?m)^collective \S+ (\w+) .*\n((?:  .*\n)+)", plan)
    return [
        (kind, [int(size) for size in re.findall(r"moves .*, (\d+) bytes", body)]) for kind, body in found
    ]


def traffic(plan):
    total = Counter()
    for kind, sizes in collectives(plan):
        total[kind] += sum(sizes)
    return total
