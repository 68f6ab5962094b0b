"""Backward passes: those of bench/gradients, of each workload, and of random programs and products."""

import functools
import itertools
import json
import re

from tests.kernels.backward_passes import float_inputs, with_gradients
from tests.kernels.checks import check_file, check_schedule, check_text, schedule_checks, schedule_tests
from tests.kernels.command import definitions, write_program
from tests.kernels.workloads import WORKLOADS, sized
from tests.paths import TOP
from tests.random.contractions import random_contraction, random_saving
from tests.random.gradients import LARGE, SMALL, RandomGradient
from tests.runner.pool import need

GRADIENTS = sorted((TOP / "bench" / "gradients").glob("*.tx"))


def check_backward(check, text, sizes, tcc, folder):
    """A forward run tells the shapes of the outputs."""
    report = json.loads(tcc(write_program(folder, text), *definitions(sizes), "--tune", "off", "--json"))
    outputs = [(output["name"], output["type"], output["shape"]) for output in report["outputs"]]
    check(with_gradients(text, outputs), sizes, tcc, folder)


def check_training(path, sizes, tcc, folder):
    """Weights of zero have hardly a gradient, and with second moments of zero a step is only its sign."""
    need("numpy")
    import numpy as np

    width, random = int(re.search(r"N=(\d+)", sizes)[1]), np.random.default_rng(4)
    states = {}
    for layer in "1234":
        for name, shape in ((f"w{layer}", (width, width)), (f"b{layer}", (width,))):
            states |= {name: random.normal(0, width**-0.5, shape), f"v_{name}": np.full(shape, 1e-8)}
    np.savez(folder / "states.npz", **states)
    check_file(path, sizes, tcc, folder, "-i", folder / "states.npz", "--steps", 2)


def gradient_tests(options):
    for label, path, sizes in sized(GRADIENTS, options):
        check = check_training if path.stem == "mlp" else check_file
        yield f"bench/{label}", functools.partial(check, path, sizes)
    for label, path, sizes in sized(WORKLOADS, options):
        if float_inputs(text := path.read_text()):
            yield f"backward/{label}", functools.partial(check_backward, check_text, text, sizes)
    for seed in range(options.count):
        case = RandomGradient(seed, LARGE if seed % 2 else SMALL)
        yield from schedule_tests(f"gradient/seed{seed}", case.program(" + 0.1"), case.sizes(), options)
    products = (
        (seed, text) for seed in itertools.count() if "x" in float_inputs(text := random_contraction(seed))
    )
    for seed, text in itertools.islice(products, options.count):
        if "f8e" in text:  # Hopper's coarse sums of these fall on either side of a kink
            text = text.replace("relu(", "softplus(")
        for label, check in schedule_checks(f"product_gradient/seed{seed}", options):
            yield label, functools.partial(check_backward, check, text, "")


def check_skipping(seed, text, sizes, tcc, folder):
    """The model seldom puts these schedules first for so small a product."""
    plan = json.loads(tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan", "--json"))
    skipping = [k for one in plan["kernels"] for k, name in enumerate(one["schedules"]) if "skipping" in name]
    if skipping:
        check_schedule(skipping[seed // 4 % len(skipping)], text, sizes, tcc, folder)


def saving_tests(options):
    for seed in range(options.count):
        text, sizes = random_saving(seed)
        yield from schedule_tests(f"saving/seed{seed}", text, sizes, options)
        if seed % 4 == 0:
            yield f"saving/seed{seed}/skipping", functools.partial(check_skipping, seed, text, sizes)
        for label, check in schedule_checks(f"saving_gradient/seed{seed}", options) if seed % 3 == 0 else ():
            yield label, functools.partial(check_backward, check, text, "")
