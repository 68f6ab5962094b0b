"""The gradients of the benchmark's workloads against PyTorch's autograd in f64."""

import importlib
import re

import numpy as np
import pytest

import tx
from tests.conftest import need_gpu
from tests.kernels.backward_passes import FLOATS, float_inputs, with_gradients
from tests.kernels.workloads import SIZES, WORKLOADS

torch = pytest.importorskip("torch")

TEXTS = {path.stem: text for path in WORKLOADS if float_inputs(text := path.read_text())}

# Of the norm, for the narrowest type in the program. Two of the references have a step in f32.
TOLERANCES = {"f64": 1e-5, "f32": 1e-4, "bf16": 2e-2, "f8e4m3": 6e-2}


@pytest.fixture
def peers():
    return importlib.import_module("cases.workloads")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        need_gpu()
    return request.param


def reference(peers, name, sizes):
    """The workload's peer, unless that has no derivative or fixes a size."""
    return {
        "matmul_fp8": lambda a, b, sa, sb: a @ b.T * sa[:, None] * sb,
        "attention_window": lambda q, k, v: peers.attention_window(q, k, v, sizes["W"]),
    }.get(name, peers.BY_NAME[name].reference)


def autograd(function, inputs, upstream, variables):
    inputs = {
        name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in inputs.items()
    }
    leaves = [inputs[name].requires_grad_() for name in variables]
    outputs = function(**{name: tensor.clone() for name, tensor in inputs.items()})
    outputs = [
        tensor
        for tensor in (outputs if isinstance(outputs, tuple) else [outputs])
        if tensor.is_floating_point()
    ]
    objective = sum(
        (output * weight.double()).sum() for output, weight in zip(outputs, upstream, strict=True)
    )
    return dict(zip(variables, torch.autograd.grad(objective, leaves), strict=True))


def bound(text, device, sizes, inputs):
    program = tx.compile(text, device=device, tune="off")
    program.define(**sizes)
    for name, tensor in inputs.items():
        program.bind(name, tensor)
    return program


@pytest.mark.filterwarnings("ignore::tx.Note")
@pytest.mark.parametrize("widened", [False, True], ids=["declared", "f64"])
@pytest.mark.parametrize("name", TEXTS)
def test_a_workloads_gradients_are_autograds(peers, device, name, widened):
    _, odd, tiny = SIZES[name]
    sizes = {size: int(value) for size, value in re.findall(r"(\w+)=(\d+)", tiny if device == "cpu" else odd)}
    text = TEXTS[name]
    with bound(text, "cpu", sizes, {}) as declared:
        inputs = peers.BY_NAME[name].inputs(declared, "cpu")
    if widened:
        text = re.sub(rf"\b({'|'.join(FLOATS)})\b", "f64", text)
        inputs = {
            key: value.double() if value.is_floating_point() else value for key, value in inputs.items()
        }
    with bound(text, "cpu", sizes, inputs) as forward:
        outputs = [(info.name, info.dtype, info.shape) for info in forward.outputs.values()]
    types = importlib.import_module("cases.case").DTYPES
    upstream = {
        f"d_{output}": torch.randn(shape).to(types[kind]) for output, kind, shape in outputs if kind in FLOATS
    }
    expected = autograd(reference(peers, name, sizes), inputs, upstream.values(), float_inputs(text))
    tolerance = max(tolerance for kind, tolerance in TOLERANCES.items() if kind in text)
    with bound(with_gradients(text, outputs), device, sizes, inputs | upstream) as program:
        program.run()
        for variable, theirs in expected.items():
            ours = program.fetch(f"d_{variable}")
            assert (ours.shape, ours.itemsize) == (theirs.shape, inputs[variable].itemsize), variable
            error = np.linalg.norm(ours.astype(np.float64) - theirs.numpy())
            assert error <= tolerance * theirs.norm(), variable
