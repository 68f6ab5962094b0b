"""The models of bench/zoo.py, tiny, through the back end with no fallback and against eager mode."""

import copy

import pytest

torch = pytest.importorskip("torch")
for package in ("transformers", "timm", "torchvision"):
    pytest.importorskip(package)
import tx.torch  # noqa: E402
import zoo  # noqa: E402


def without_chance(module):
    """It trains, but drops nothing: the back end has random numbers of its own."""
    for each in module.train().modules():
        for name in ("p", "dropout", "attention_dropout", "drop_prob"):
            if isinstance(getattr(each, name, None), float):
                setattr(each, name, 0.0)
    return module


def step(module, function, inputs, trains):
    with torch.set_grad_enabled(trains):
        y = zoo.first(function(**inputs))
    if trains:
        y.backward(torch.linspace(-1, 1, y.numel(), dtype=y.dtype).view(y.shape).sin())
    return {"y": y, **{name: p.grad for name, p in module.named_parameters()}, **dict(module.named_buffers())}


def compare(name, trains, **options):
    torch.manual_seed(0)
    case = zoo.MODELS[name](True).to("cpu", torch.bfloat16 if name == "mixtral" else torch.float64)
    eager = without_chance(case.module) if trains else case.module.eval()
    ours = copy.deepcopy(eager)
    compiled = torch.compile(ours, backend=tx.torch.backend, options={"fallback": False, **options})
    found, expected = step(ours, compiled, case.inputs, trains), step(eager, eager, case.inputs, trains)
    tolerance = 5e-2 if name == "mixtral" else 1e-5  # some norms are f32 in a model of any type
    for key, x in expected.items():
        scale = max(float(x.detach().abs().max()), 1e-3) if x is not None else 0
        torch.testing.assert_close(
            found[key], x, rtol=0, atol=tolerance * scale, msg=lambda text, key=key: f"{key}: {text}"
        )


@pytest.mark.parametrize("name", zoo.MODELS)
def test_inference(name):
    compare(name, trains=False)


@pytest.mark.parametrize("name", zoo.MODELS)
def test_training(name):
    compare(name, trains=True)
