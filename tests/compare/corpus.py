"""The programs whose emitted code is compared: the benchmarks, the kernels' tests, and random ones."""

import itertools
from dataclasses import dataclass, field

from tests.kernels.attentions import ATTENTIONS, BACKWARD_PASSES, NEAR_MISSES
from tests.kernels.command import definitions
from tests.kernels.programs import OVERLAPPED_EPILOGUES, PROGRAMS
from tests.paths import TOP
from tests.random.attentions import random_attention
from tests.random.batches import random_batches
from tests.random.contractions import random_contraction
from tests.random.judge import settings
from tests.random.multi_output import random_multi_output
from tests.random.programs import random_program

ARCHITECTURES = (75, 80, 90, 120)
SCHEDULES = (0, 7, 11)  # each modulo a kernel's number of schedules


@dataclass(frozen=True)
class Program:
    name: str
    text: str
    arguments: list
    variables: dict = field(default_factory=dict)


def sized(name, text, sizes, architecture, schedule):
    arguments = [*definitions(sizes), "--arch", f"sm_{architecture}", "--schedule", str(schedule)]
    return Program(f"{name}/sm_{architecture}-{schedule}", text, arguments)


def benchmarks():
    for path in sorted(TOP.glob("bench/*/*.tx")):
        for architecture, schedule in itertools.product(ARCHITECTURES, SCHEDULES):
            yield sized(f"bench/{path.parent.name}/{path.stem}", path.read_text(), "", architecture, schedule)


def kernel_tests():
    tables = (
        PROGRAMS | NEAR_MISSES | BACKWARD_PASSES | {name: entry[1:] for name, entry in ATTENTIONS.items()}
    )
    tables |= {f"overlapped_{name}": (text, sizes) for name, (text, *sizes) in OVERLAPPED_EPILOGUES.items()}
    for name, (text, all_sizes) in tables.items():
        for (number, sizes), target in itertools.product(enumerate(all_sizes), ((90, 0), (90, 7), (80, 0))):
            yield sized(f"kernels/{name}/{number}", text, sizes, *target)


def random_programs(count):
    """Each has the GPU, the schedule and the thresholds that its first line names."""
    for seed in range(count):
        variables, words = settings(text := random_program(seed))
        del words[words.index("--steps") : words.index("--steps") + 2]
        yield Program(f"random/{seed}", text, [*words, "--arch", f"sm_{variables['TX_SIM_ARCH']}"], variables)
    for seed in range(count // 6):
        target = ((90, 80, 90)[seed % 3], seed)
        yield sized(f"attentions/{seed}", random_attention(seed), "", *target)
        yield sized(f"products/{seed}", random_contraction(seed), "", *target)
        yield sized(f"multi_output/{seed}", *random_multi_output(seed), *target)
        yield sized(f"batches/{seed}", random_batches(seed), "", *target)


def corpus(count):
    return itertools.chain(benchmarks(), kernel_tests(), random_programs(count))
