"""Derived backward passes: of five workloads, by all their float inputs, and a perceptron's step with AdamW.

Under torch.compile the forward and the backward pass are a graph each, as they are in a model.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cases import workloads
from cases.case import EAGER, Call, Case, Tensors, by_fan_in, constant
from suite import OPERATORS, TOP

PROGRAMS = TOP / "bench" / "gradients"
OUTPUTS = {"add_rms_norm": ("h", "y"), "cross_entropy": ("loss",)}  # where they are not `y` alone
LAYERS = range(1, 5)
PARAMETERS = [f"{kind}{layer}" for layer in LAYERS for kind in "wb"]
MOMENTS = {
    f"{moment}_{name}": (name, key)
    for name in PARAMETERS
    for moment, key in (("m", "exp_avg"), ("v", "exp_avg_sq"))
}
LEARNING_RATE = 3e-4

# AdamW's first step is the gradient's sign, which rounding flips in about one weight of 300.
STEP_TOLERANCE, MOMENT_TOLERANCE = 0.3, 0.05


def both_passes(
    forward: Callable[..., Any], outputs: tuple[str, ...], **inputs: Tensor
) -> tuple[Tensor, ...]:
    """The gradient of an output `y` is the input `dy`."""
    upstream = [inputs.pop(f"d{output}") for output in outputs]
    # A leaf that outlived its call would tie the backward pass to a stream outside the capture.
    leaves = {name: x.detach().requires_grad_() for name, x in inputs.items() if x.is_floating_point()}
    results = forward(**inputs | leaves)
    results = results if isinstance(results, tuple) else (results,)
    return *(x.detach() for x in results), *torch.autograd.grad(results, list(leaves.values()), upstream)


def operator(name: str) -> Case:
    def start_compiled(**inputs: Tensor) -> Call:
        return functools.partial(
            both_passes, torch.compile(forward.reference, dynamic=False), outputs, **inputs
        )

    forward, outputs = workloads.BY_NAME[name], OUTPUTS.get(name, ("y",))
    return replace(
        forward,
        name=f"grad_{name}",
        topic="gradients",
        reference=functools.partial(both_passes, forward.reference, outputs),
        source=PROGRAMS / f"{name}.tx",
        peers=EAGER,
        others={"compile": start_compiled},
    )


def perceptron_loss(x: Tensor, wanted: Tensor, parameters: Tensors) -> Tensor:
    for layer in LAYERS:
        x = functional.gelu(x) if layer > 1 else x
        x = functional.linear(x, parameters[f"w{layer}"], parameters[f"b{layer}"])
    return functional.mse_loss(x, wanted)


class Training:
    """A step of the perceptron, on a copy of its own. The optimiser is either fused or compiled."""

    def __init__(self, label: str, x: Tensor, wanted: Tensor, **states: Tensor) -> None:
        self.parameters = {name: torch.nn.Parameter(states[name].clone()) for name in PARAMETERS}
        kind = {"foreach": True} if label == "compile" else {"fused": True}
        optimiser = torch.optim.AdamW(
            list(self.parameters.values()), LEARNING_RATE, capturable=x.is_cuda, **kind
        )
        loss = perceptron_loss if label == "eager" else torch.compile(perceptron_loss, dynamic=False)
        self.optimiser, self.loss = optimiser, functools.partial(loss, x, wanted)
        self.update = torch.compile(lambda: optimiser.step()) if label == "compile" else optimiser.step

    def __call__(self) -> Tensor:
        leaves = {name: parameter.detach().requires_grad_() for name, parameter in self.parameters.items()}
        loss = self.loss(leaves)
        for name, gradient in zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True):
            self.parameters[name].grad = gradient
        self.update()
        self.optimiser.zero_grad()
        return loss.detach()


def first_step(**inputs: Tensor) -> Tensor:
    training = Training("eager", **inputs)
    loss = training()
    inputs["step"] += 1
    for name, parameter in training.parameters.items():
        inputs[name].copy_(parameter.detach())
    for moment, (name, key) in MOMENTS.items():
        inputs[moment].copy_(training.optimiser.state[training.parameters[name]][key])
    return loss


CASES = (
    *map(operator, OPERATORS),
    Case(
        "grad_mlp",
        "gradients",
        first_step,
        tiny={"B": 96, "N": 64},
        source=PROGRAMS / "mlp.tx",
        recipes=dict.fromkeys(PARAMETERS, by_fan_in) | dict.fromkeys(("step", *MOMENTS), constant(0)),
        peers=(),
        others={label: functools.partial(Training, label) for label in ("eager", "compile", "compile+fused")},
        tolerance=dict.fromkeys(PARAMETERS, STEP_TOLERANCE)
        | dict.fromkeys(("loss", *MOMENTS), MOMENT_TOLERANCE),
    ),
)
