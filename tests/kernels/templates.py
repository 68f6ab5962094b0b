"""A kernel's template: its skeleton, and the words of its schedule that select code, not sizes."""

import re
from dataclasses import dataclass
from pathlib import Path

SIZE = re.compile(r"(threads|vector|unroll|team|tall|tile|stages|resident) \d")
EMITTERS = Path(__file__).resolve().parents[2] / "codegen" / "kernel.c"


@dataclass(frozen=True, order=True)
class Example:
    cost: float
    label: str
    schedule: int
    text: str
    sizes: str


def skeletons():
    return set(re.findall(r"\] = tx_emit_(\w+)", EMITTERS.read_text()))


def template(kernel, schedule):
    """Such as `row,cluster,chained`. `warps` marks mma.sync."""
    words = [re.sub(r" \d+", "", part) for part in schedule.split(", ") if not SIZE.match(part)]
    return ",".join([kernel["kind"], *words]).replace(" ", "_")


def cheapest_examples(programs, plan_of):
    """Of each template that the plan of some program offers."""
    examples = {}
    for label, text, sizes in programs:
        kernels = plan_of(text, sizes)["kernels"]
        cost = sum(kernel["flops"] + kernel["bytes"] for kernel in kernels)
        for kernel in kernels:
            for number, schedule in enumerate(kernel["schedules"]):
                name, example = template(kernel, schedule), Example(cost, label, number, text, sizes)
                examples[name] = min(example, examples.get(name, example))
    return examples
