"""Random marks on the programs of the other generators. Marks must not change what a program computes."""

import itertools
import random
import re

from tests.kernels.backward_passes import with_attention_gradients
from tests.paths import BUILD
from tests.random import judge
from tests.random.attentions import random_attention
from tests.random.contractions import random_contraction
from tests.random.experts import random_experts
from tests.random.gradients import SMALL, RandomGradient
from tests.random.loops import random_loop
from tests.random.programs import random_program
from tests.random.ranges import random_range
from tests.random.scatters import random_scatter
from tests.random.sorts import random_sort

# The ranks, their mesh, and its axes.
MESHES = (
    *[(2, "mesh across", ("across",))] * 3,
    (3, "mesh across", ("across",)),
    (4, "mesh across", ("across",)),
    *[(4, "mesh across, down = 2", ("across", "down"))] * 2,
    (6, "mesh across = 3, down", ("across", "down")),
)
MOST_MARKS, MOST_TRIES = 5, 30

# What the compiler says of a mark that is itself at fault.
MISFITS = re.compile(
    "do not divide|has no dimension|bounded size cannot be cut|cuts another dimension|of `shard`"
)
DECLARATION = re.compile(r"(?m)(?:^|; )(?:input|weights|state) [\w, ]+: \w+\[([^\]\n]+)\]")
DEFINITION = re.compile(r"(?m)(?:^|; )(\w+)(?:\[[^=\n]*\])? [+:]?= .*$")


def with_options(text, sizes=""):
    return f"# --tune off TX_THRESHOLD_DIVISOR=64{''.join(f' -D {size}' for size in sizes.split())}\n{text}\n"


def gradient_program(seed):
    case = RandomGradient(seed, SMALL)
    return with_options(case.program(" + 0.1"), case.sizes())


FAMILIES = (
    random_program,
    lambda seed: with_options(*random_loop(seed)),
    random_program,
    gradient_program,
    random_program,
    lambda seed: with_options(*random_sort(seed)),
    random_program,
    lambda seed: with_options(*random_scatter(seed)),
    random_program,
    lambda seed: with_options(*random_range(seed)),
    lambda seed: with_options(random_contraction(seed)),
    lambda seed: with_options(*random_experts(seed)),
    lambda seed: with_options(with_attention_gradients(random_attention(seed))),
)


def cut_declaration(chance, text, axis):
    ends = [
        found.start(1) + extent.end()
        for found in DECLARATION.finditer(text)
        for extent in re.finditer(r"[^,]+", found[1])
        if " in " not in extent[0] and "(" not in found[1] and not re.search(rf"\b{axis}\b", found[1])
    ]
    end = chance.choice(ends) if ends else None
    return text if end is None else f"{text[:end]} in {axis}{text[end:]}"


def is_open(before):
    """Whether a statement there would be within brackets, a function or a scan."""
    blocks = []
    for found in re.finditer(r"[][(){}]", before):
        if found[0] in "([{":
            line = before[before.rfind("\n", 0, found.start()) + 1 : found.start()]
            blocks.append(found[0] != "{" or bool(re.search(r"\b(def|scan) ", line)))
        else:
            blocks.pop()
    return any(blocks)


def cut_value(chance, text, axis):
    places = [
        found
        for found in DEFINITION.finditer(text)
        if not is_open(text[: found.end()]) and not is_open(text[: found.start(1)]) and "#" not in found[0]
    ]
    if not places:
        return text
    found = chance.choice(places)
    name, cut = found[1], f", {chance.choice((0, 0, 1, -1, -1, -2))}, {axis}" * (chance.random() < 0.95)
    return f"{text[: found.end()]}\n{name} = shard({name}{cut}){text[found.end() :]}"


def is_misfit(text):
    done = judge.run([BUILD / "tcc"], re.sub(r" --(steps|schedule) \d+", "", text), "--emit", "plan")
    return done.returncode == 1 and bool(MISFITS.search(done.stderr))


def with_marks(text, chance):
    """None unless each axis gets a mark. An even TX_SIM_SEED runs collectives early, and an odd one late."""
    ranks, mesh, axes = chance.choice(MESHES)
    options, rest = re.sub(r" TX_SIM_SEED=\d+", "", text, count=1).split("\n", 1)
    text = f"{options} TX_SIM_SEED={chance.randrange(1, 100)} TX_SHARE_GPU=1 --gpus {ranks}\n{mesh}\n{rest}"
    wanted, marks = chance.randint(len(axes), MOST_MARKS), 0
    for _ in range(MOST_TRIES):
        marked = chance.choice((cut_declaration, cut_value))(chance, text, axes[marks % len(axes)])
        if marks < wanted and marked != text and not is_misfit(marked):
            text, marks = marked, marks + 1
    return text if all(re.search(rf"( in|,) {axis}[],)]", text.split("\n", 2)[2]) for axis in axes) else None


def marked_program(seed):
    for attempt in itertools.count():
        plain = FAMILIES[seed % len(FAMILIES)](seed + 1_000_000 * attempt)
        if text := with_marks(plain, random.Random(f"{seed}/{attempt}")):
            return text
