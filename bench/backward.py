"""The cases of gradients.py in PyTorch, and how one is checked and timed.

eager          the forward pass, torch.autograd.grad, and the fused AdamW
compile        the same with the forward pass, its backward pass and the optimiser from torch.compile
compile+fused  the compiled model with the fused AdamW
max-autotune   the compiled model in that mode, with the fused AdamW
joint          both passes as one graph, by torch.func.vjp, which only a model's last operator allows
"""

import argparse
from collections.abc import Callable

import torch
from torch.nn import functional

import measure
import suite
import tx
from measure import Tensors
from suite import Record
from workloads import peers

Results = tuple[torch.Tensor, ...]
Forward = Callable[[Tensors], Results]

PROGRAMS = suite.TOP / "bench" / "gradients"
TINY = {"M": 24, "N": 64, "K": 32, "V": 101, "B": 96}
OUTPUTS = {"add_rms_norm": ("h", "y"), "cross_entropy": ("loss",)}  # where they are not `y` alone
LAYERS = range(1, 5)
PARAMETERS = [f"{kind}{layer}" for layer in LAYERS for kind in "wb"]
LEARNING_RATE = 3e-4

# Of the norm. AdamW's first step is the gradient's sign, which rounding flips in about one weight of 300.
STEP_TOLERANCE, MOMENT_TOLERANCE = 0.3, 0.05


def differentiate(forward: Forward, label: str) -> Callable[[Tensors, Results], tuple[Results, Tensors]]:
    """From the float inputs and the outputs' gradients, to the outputs and the inputs' gradients."""

    def jointly(inputs: Tensors, upstream: Results) -> tuple[Results, Tensors]:
        outputs, pull_back = torch.func.vjp(forward, inputs)
        return outputs, pull_back(upstream)[0]

    def in_turn(inputs: Tensors, upstream: Results) -> tuple[Results, Tensors]:
        # A leaf that outlived its call would tie the backward pass to a stream outside the capture.
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in inputs.items()}
        outputs = model(leaves)
        gradients = torch.autograd.grad(outputs, list(leaves.values()), upstream)
        return tuple(output.detach() for output in outputs), dict(zip(leaves, gradients, strict=True))

    mode = "max-autotune-no-cudagraphs" if label == "max-autotune" else "default"
    model = forward if label == "eager" else torch.compile(forward, mode=mode, dynamic=False)
    return torch.compile(jointly, dynamic=False) if label == "joint" else in_turn


class Operator:
    """A workload, forward and backward. The gradient of `x` is `dx`, among inputs and results alike."""

    def __init__(self, name: str, device: str, sizes: dict[str, int]) -> None:
        self.inputs: Tensors = peers.load(f"../{PROGRAMS.name}/{name}", device, **sizes)[1]
        self.outputs = OUTPUTS.get(name, ("y",))
        self.reference = peers.WORKLOADS[name].reference

    def peer(self, label: str) -> Callable[[], Tensors]:
        given, reference = dict(self.inputs), self.reference
        upstream = tuple(given.pop(f"d{output}") for output in self.outputs)
        floats = {name: tensor for name, tensor in given.items() if tensor.is_floating_point()}
        integers = {name: tensor for name, tensor in given.items() if name not in floats}

        def forward(leaves: Tensors) -> Results:
            outputs = reference(**leaves, **integers)
            return outputs if isinstance(outputs, tuple) else (outputs,)

        def call() -> Tensors:
            outputs, gradients = passes(floats, upstream)
            results = dict(zip(self.outputs, outputs, strict=True))
            return results | {f"d{name}": gradient for name, gradient in gradients.items()}

        passes = differentiate(forward, label)
        return call

    def complaints(self, ours: Tensors, theirs: Tensors) -> list[str]:
        return measure.complaints("", {}, {name: ours[name] for name in theirs}, tuple(theirs.values()))


class Training:
    """A step of the perceptron. Each peer trains a copy of its own."""

    def __init__(self, device: str, sizes: dict[str, int]) -> None:
        self.inputs: Tensors = peers.load(f"../{PROGRAMS.name}/mlp", device, **sizes)[1]
        for name in PARAMETERS:
            self.inputs[name].normal_(std=self.inputs[name].shape[-1] ** -0.5)
        for name in ("step", *(f"{moment}_{name}" for name in PARAMETERS for moment in "mv")):
            self.inputs[name].zero_()

    def peer(self, label: str) -> Callable[[], Tensors]:
        x, wanted = self.inputs["x"], self.inputs["wanted"]
        parameters = {name: torch.nn.Parameter(self.inputs[name].clone()) for name in PARAMETERS}
        kind = {"foreach": True} if label == "compile" else {"fused": True}
        optimiser = torch.optim.AdamW(list(parameters.values()), LEARNING_RATE, capturable=x.is_cuda, **kind)
        one = x.new_ones(())

        def forward(leaves: Tensors) -> Results:
            y = x
            for layer in LAYERS:
                y = functional.gelu(y) if layer > 1 else y
                y = functional.linear(y, leaves[f"w{layer}"], leaves[f"b{layer}"])
            return (functional.mse_loss(y, wanted),)

        def call() -> Tensors:
            (loss,), gradients = passes({name: value.detach() for name, value in parameters.items()}, (one,))
            for name, parameter in parameters.items():
                parameter.grad = gradients[name]
            update()
            optimiser.zero_grad()
            results = {"loss": loss}
            for name, parameter in parameters.items():
                state = optimiser.state[parameter]
                results |= {
                    name: parameter.detach(),
                    f"m_{name}": state["exp_avg"],
                    f"v_{name}": state["exp_avg_sq"],
                }
            return results

        passes = differentiate(forward, label)
        update = torch.compile(lambda: optimiser.step()) if label == "compile" else optimiser.step
        return call

    def complaints(self, ours: Tensors, theirs: Tensors) -> list[str]:
        """A state is judged by how it has changed, since one step leaves a weight much as it was."""
        found = []
        for name, expected in theirs.items():
            change = expected.double() - self.inputs.get(name, 0)
            error = float((ours[name].double() - expected).norm() / change.norm())
            if not error <= (STEP_TOLERANCE if name in PARAMETERS else MOMENT_TOLERANCE):
                found.append(f"{name} is off by {error:.3g}")
        return found


def make_case(name: str, tiny: bool) -> Operator | Training:
    torch.manual_seed(0)
    torch.compiler.reset()
    device, sizes = ("cpu", TINY) if tiny else (measure.DEVICE, {})
    return Training(device, sizes) if name == "mlp" else Operator(name, device, sizes)


def compile_peer(name: str, label: str, tiny: bool) -> None:
    call = make_case(name, tiny).peer(label)
    call()
    call()


def start_peers(case: Operator | Training, labels: list[str], ours: Tensors) -> tuple[Record, list[str]]:
    """The calls of the peers that run here, and what is wrong with ours by the first of them."""
    calls = {labels[0]: case.peer(labels[0])}
    wrong = case.complaints(ours, calls[labels[0]]())
    for label in labels[1:]:
        try:
            call = case.peer(label)
            # An optimiser may be compiled again once it has its moments, which must not be in a capture.
            for _ in range(3):
                call()
            calls[label] = call
        except Exception as error:
            print(f"{label} does not run here: {type(error).__name__}: {str(error)[:1000]}", flush=True)
    return calls, wrong


def memory_outside_pytorch() -> int:
    """Other processes on the GPU would spoil it."""
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return int(total - free - torch.cuda.memory_reserved())


def peak_allocation(call: Callable[[], object]) -> int:
    """Beyond what is allocated between calls, and so without cuBLAS's workspaces."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


def contest(
    case: Operator | Training, program: tx.Program, labels: list[str], options: argparse.Namespace
) -> Record:
    before = 0 if options.tiny else memory_outside_pytorch()
    entrant = measure.Entrant(program, case.inputs)
    ours = entrant.first_results()
    scratch = {} if options.tiny else {"ours": memory_outside_pytorch() - before}
    rivals, wrong = start_peers(case, labels, ours)
    rivals = {} if options.no_peers else rivals
    if options.tiny:
        times = suite.time_once(rivals | {"ours": entrant.run})
    else:
        scratch |= {label: peak_allocation(call) for label, call in rivals.items()}
        times = measure.race({"ours": entrant}, rivals)
    resident = sum(tensor.nbytes for tensor in case.inputs.values())
    memory = {label: (resident + size) / 1e6 for label, size in scratch.items() if isinstance(case, Training)}
    us = times.pop("ours")
    return {
        "us": us,
        "peers_us": times,
        "memory_MB": memory,
        "prepare_s": entrant.prepare_seconds,
        "wrong": wrong,
    }


def measure_case(name: str, labels: list[str], options: argparse.Namespace) -> Record:
    """An exception from here means that this process may be unfit for more."""
    machine = {} if options.tiny else measure.machine()
    torch.cuda.empty_cache()  # leaves room for our scratch memory
    case, path = make_case(name, options.tiny), PROGRAMS / f"{name}.tx"
    device = "cpu" if options.tiny else measure.DEVICE
    with suite.empty_cache():
        with tx.compile_file(path, device=device, tune=options.tune) as program:
            row = contest(case, program, labels, options)
        kernels = measure.describe_kernels(path, case.inputs, options.tune) if options.kernels else []
    return row | suite.plan_of(path, {}) | {"kernels": kernels, "machine": machine}
