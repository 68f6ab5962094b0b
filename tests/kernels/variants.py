"""One program for each variant: a template with those words of a schedule that select code, not sizes."""

import functools
import json
import re
from dataclasses import dataclass

from tests.kernels.attentions import ATTENTIONS, BACKWARD_PASSES
from tests.kernels.cache_attentions import SMALLEST
from tests.kernels.checks import check_file
from tests.kernels.command import planner, write_program
from tests.kernels.programs import PROGRAMS
from tests.kernels.quantised import QUANTISED
from tests.kernels.schedules import overlapped_programs
from tests.paths import TOP

SIZE = re.compile(
    r"(threads|vector|unroll|rounds|threads per row|thread tile|tile|stages"
    r"|bins|key stages|heads|blocks per SM) \d"
)
TEMPLATE_TABLE = TOP / "codegen/templates.c"


@dataclass(frozen=True, order=True)
class Example:
    cost: float
    label: str
    schedule: int
    text: str
    sizes: str


def templates():
    return set(re.findall(r"&tx_(\w+)_template", TEMPLATE_TABLE.read_text()))


def variant(kernel, schedule):
    """Such as `row,cluster,online`. `warps` marks mma.sync."""
    words = [re.sub(r" \d+", "", part) for part in schedule.split(", ") if not SIZE.match(part)]
    return ",".join([kernel["kind"], *words]).replace(" ", "_")


def cheapest_examples(programs, plan_of):
    """Of each variant that the plan of some program offers."""
    examples = {}
    for label, text, sizes in programs:
        kernels = plan_of(text, sizes)["kernels"]
        cost = sum(kernel["flops"] + kernel["bytes"] for kernel in kernels)
        for kernel in kernels:
            for number, schedule in enumerate(kernel["schedules"]):
                name, example = variant(kernel, schedule), Example(cost, label, number, text, sizes)
                examples[name] = min(example, examples.get(name, example))
    return examples


def check_variant(name, example, tcc, folder):
    path, more = write_program(folder, example.text), ("--schedule", example.schedule, "--steps", 2, "--json")
    said = check_file(path, example.sizes, tcc, folder, *more)
    # compute-sanitizer may write to standard output too.
    kernels = json.loads(said[said.index("{") : said.rindex("}") + 1])["kernels"]
    assert name in [variant(kernel, kernel["schedule"]) for kernel in kernels], kernels


def check_templates_have_examples(examples, tcc, folder):
    found = {name.partition(",")[0] for name in examples}
    assert found == templates(), f"of {sorted(templates())}, only {sorted(found)} have a program"


def variant_tests(options):
    tables = PROGRAMS | BACKWARD_PASSES | SMALLEST | {name: entry[1:] for name, entry in ATTENTIONS.items()}
    programs = [(name, text, sizes) for name, (text, all_sizes) in tables.items() for sizes in all_sizes]
    programs += [(name, QUANTISED[name][2], "") for name in ("gated", "scaled_operands")]
    examples = cheapest_examples(programs + overlapped_programs(options), planner(options))
    yield "variant/every_template", functools.partial(check_templates_have_examples, examples)
    for name, example in sorted(examples.items(), key=lambda item: item[1], reverse=True):
        yield f"variant/{name}/{example.label}", functools.partial(check_variant, name, example)
