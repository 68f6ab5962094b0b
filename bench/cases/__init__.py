"""Every case of the benchmark: a program, beside the PyTorch that a user would run in its place."""

from cases import (
    algebra,
    attention,
    convolutions,
    experts,
    gradients,
    images,
    irregular,
    recurrences,
    resnet,
    serving,
    shapes,
    simulations,
    training,
    vision,
    workloads,
)

MODULES = (
    workloads,
    gradients,
    shapes,
    attention,
    training,
    serving,
    experts,
    irregular,
    recurrences,
    resnet,
    vision,
    convolutions,
    algebra,
    simulations,
    images,
)
CASES = {case.name: case for module in MODULES for case in module.CASES}
