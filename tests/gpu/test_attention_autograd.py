"""Seeded random attentions and their gradients, against PyTorch's autograd in f64, and from run to run."""

import random

import numpy as np
import pytest

from tests.conftest import Command, need_gpu
from tests.paths import BUILD

torch = pytest.importorskip("torch")

# Each is written twice. `x` is the score so far, and `t` has the inputs, i and j.
SCORES = (
    ("x", lambda x, t: x),
    ("3 * tanh(x / 3)", lambda x, t: 3 * torch.tanh(x / 3)),
    ("x + bias[h, i, j]", lambda x, t: x + t["bias"]),
    (
        "x - slope[h] * T(abs(i - j) / 64)",
        lambda x, t: x - t["slope"][:, None, None] * t["round"]((t["i"] - t["j"]).abs() / 64),
    ),
)
MASKS = (
    ("true", lambda i, j: j >= 0),
    ("j <= i", lambda i, j: j <= i),
    ("abs(i - j) < 70 or j == 0", lambda i, j: ((i - j).abs() < 70) | (j == 0)),
    ("i // 150 == j // 150 or j == 1", lambda i, j: (i // 150 == j // 150) | (j == 1)),
)
WEIGHTS = (
    ("softmax(s)[b, h, i, j]", lambda s, t: s.softmax(-1)),
    ("exp(s[b, h, i, j] - logsumexp(s)[b, h, i])", lambda s, t: s.softmax(-1)),
    ("softmax(s)[b, h, i, j] * gate[j]", lambda s, t: s.softmax(-1) * t["gate"]),
    ("sigmoid(s[b, h, i, j])", lambda s, t: s.sigmoid()),
)
SHAPES = {"q": "BHMD", "k": "BGND", "v": "BGNE", "up": "BHME", "bias": "HMN", "slope": "H", "gate": "N"}


def random_case(seed):
    chance = random.Random(seed)
    sizes = {"B": chance.choice((1, 2)), "G": chance.choice((1, 2)), "D": chance.choice((32, 64, 80, 128))}
    sizes |= {"H": sizes["G"] * chance.choice((1, 2)), "E": chance.choice((sizes["D"], 64))}
    sizes |= {"M": chance.choice((65, 128, 200, 300)), "N": chance.choice((130, 256, 389))}
    score, mask, weight = map(chance.choice, (SCORES, MASKS, WEIGHTS))
    names = [name for name in SHAPES if len(name) < 3 or name in score[0] + weight[0]]
    lines = ["type T = bf16", *(f"size {name} = {size}" for name, size in sizes.items())]
    lines += [f"input {name}: T[{', '.join(SHAPES[name])}]" for name in names]
    lines += [
        "dots[b, h, i, j] = sum[d](q[b, h, i, d] * k[b, h // (H // G), j, d]) / sqrt(D)",
        f"s[b, h, i, j] = where({mask[0]}, {score[0].replace('x', 'dots[b, h, i, j]')}, -inf)",
        f"output o[b, h, i, e] = sum[j]({weight[0]} * v[b, h // (H // G), j, e])",
        "loss = sum[...](o[...] * up[...])",
        *(f"output d_{name} = grad(loss, {name})" for name in names if name != "up"),
    ]
    torch.manual_seed(seed)
    inputs = {name: torch.randn([sizes[size] for size in SHAPES[name]]).bfloat16() for name in names}
    return "\n".join(lines), inputs, (score[1], mask[1], weight[1])


def by_autograd(inputs, score, mask, weight):
    t = {name: x.double().requires_grad_() for name, x in inputs.items()}
    k, v = (t[name].repeat_interleave(t["q"].shape[1] // t["k"].shape[1], 1) for name in "kv")
    i, j = torch.arange(t["q"].shape[2])[:, None], torch.arange(k.shape[2])
    x = score(
        t["q"] @ k.mT / k.shape[-1] ** 0.5, t | {"i": i, "j": j, "round": lambda x: x.bfloat16().double()}
    )
    o = weight(x.masked_fill(~mask(i, j), -torch.inf), t) @ v
    o.backward(t.pop("up").detach())
    return {"o": o.detach().numpy()} | {f"d_{name}": leaf.grad.numpy() for name, leaf in t.items()}


@pytest.fixture(params=["simulator", "gpu"])
def command(request, sim):
    if request.param == "simulator":
        return sim
    need_gpu()
    return Command(sim.folder, BUILD / "tcc", "--device", "cuda", "--tune", "off")


@pytest.mark.parametrize("seed", range(16))
def test_gradients_match_autograd(command, seed):
    text, inputs, twins = random_case(seed)
    np.savez("in.npz", **{name: x.float().numpy() for name, x in inputs.items()})
    report = command.json(text, "-i", "in.npz", "-o", "out.npz")
    assert "attention_backward" in [kernel["kind"] for kernel in report["kernels"]]
    for name, expected in by_autograd(inputs, *twins).items():
        # The terms of a slope's gradient cancel, but their errors do not.
        tolerance = 0.1 if name == "d_slope" else 0.01
        error = np.linalg.norm(np.load("out.npz")[name] - expected)
        assert error <= tolerance * np.linalg.norm(expected), f"{name}\n{text}"


def test_every_run_has_the_same_bits(gpu):
    text = """input q, k, v: bf16[24, 4096, 64]
        s[h, i, j] = where(j <= i, sum[d](q[h, i, d] * k[h, j, d]) / 8, -inf)
        output by_queries = grad(sum[...]((softmax(s) @ v)[...] ** 2), q)"""
    for run in range(4):
        gpu.json(text, "--schedule", "0", "--steps", str(1 + run), "-o", f"{run}.npy")
        assert np.array_equal(np.load(f"{run}.npy"), np.load("0.npy"))
