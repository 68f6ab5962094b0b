"""Linear recurrences, state-space models and an LSTM."""

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import Call, Case, by_fan_in, scaled, uniform


def iir(x: Tensor) -> Tensor:
    y = 0.1 * x
    for k in range((len(x) - 1).bit_length()):
        y = torch.cat([y[: 2**k], torch.add(y[2**k :], y[: -(2**k)], alpha=0.9**2**k)])
    return y


def selective_scan(u: Tensor, dt: Tensor, a: Tensor, bm: Tensor, cm: Tensor) -> Tensor:
    """Chunks of 16 steps, each unrolled: from zero for their totals, and again from their true starts."""
    u, dt, bm, cm = (x.float().unflatten(1, (-1, 16)) for x in (u, dt, bm, cm))

    def step(h: Tensor, t: int) -> Tensor:
        return (dt[:, :, t, :, None] * a).exp() * h + (dt[:, :, t] * u[:, :, t])[..., None] * bm[
            :, :, t, None
        ]

    h: Tensor = 0
    for t in range(16):
        h = step(h, t)
    decay, gap = ((dt.sum(2)[..., None] * a).exp(), 1)

    def shift(x: Tensor, gap: int, fill: float) -> Tensor:
        return functional.pad(x[:, :-gap], (0, 0, 0, 0, gap, 0), value=fill)

    while gap < h.shape[1]:
        h, decay, gap = (h + decay * shift(h, gap, 0), decay * shift(decay, gap, 1), 2 * gap)
    h, ys = (shift(h, 1, 0), [])
    for t in range(16):
        h = step(h, t)
        ys.append((h * cm[:, :, t, None]).sum(-1))
    return torch.stack(ys, 2).flatten(1, 2).bfloat16()


def gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    total = g.cumsum(-1)
    end = total[..., -1]
    inside = (total[..., :, None] - total[..., None, :]).clamp_max(0).exp().tril()
    o = (q @ k.mT * inside).bfloat16() @ v
    own = (k * (end[..., None] - total).exp()[..., None]).bfloat16().mT @ v
    reach = end.cumsum(-1)
    carry = ((reach - end)[..., :, None] - reach[..., None, :]).clamp_max(0).exp().tril(-1).bfloat16()
    start = (carry @ own.flatten(-2)).view_as(own)
    return (o + q @ start * total.exp()[..., None]).bfloat16()


def delta_step(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, s: Tensor) -> Tensor:
    decayed = s * g.exp()[..., None, None]
    error = (v - (decayed * k[..., None]).sum(-2)) * beta[..., None]
    s.copy_(decayed + k[..., None] * error[..., None, :])
    return (s * q[..., None]).sum(-2).bfloat16()


def start_lstm(x: Tensor, wi: Tensor, wh: Tensor, bias: Tensor) -> Call:
    net = torch.nn.LSTM(wi.shape[1], wh.shape[1], device=x.device, dtype=x.dtype).requires_grad_(False).eval()
    for parameter, value in zip(net.parameters(), (wi, wh, bias, 0 * bias), strict=True):
        parameter.copy_(value)
    net.flatten_parameters()
    return lambda: net(x)[0]


def start_lstm_training(x: Tensor, wi: Tensor, wh: Tensor, bias: Tensor, dy: Tensor) -> Call:
    net = torch.nn.LSTM(wi.shape[1], wh.shape[1], device=x.device, dtype=x.dtype)
    with torch.no_grad():
        for parameter, value in zip(net.parameters(), (wi, wh, bias, 0 * bias), strict=True):
            parameter.copy_(value)
    net.flatten_parameters()

    def both_passes() -> tuple[Tensor, ...]:
        leaf = x.detach().requires_grad_()
        with torch.enable_grad():
            y = net(leaf)[0]
        return y.detach(), *torch.autograd.grad(y, [leaf, *list(net.parameters())[:3]], dy)

    return both_passes


CASES = (
    Case("sci_iir", "loops", iir, tiny={"H": 16, "W": 5}, target=3),
    Case("sci_iir_long", "loops", lambda x: iir(x.T).T.contiguous(), tiny={"N": 64}, target=20),
    Case(
        "ml_mamba_scan",
        "loops",
        selective_scan,
        tiny={"L": 64, "D": 4, "N": 4},
        target=2,
        recipes={"dt": lambda x, _: functional.softplus(x - 3), "a": lambda x, _: -x.exp()},
    ),
    Case(
        "ml_mamba2_chunked",
        "dense",
        gla,
        tiny={"B": 1, "H": 2, "C": 3, "Q": 8, "N": 16, "P": 8},
        target=1.0,
        recipes={"k": by_fan_in, "g": lambda x, _: -functional.softplus(x - 4)},
    ),
    Case(
        "ml_deltanet_decode",
        "loops",
        delta_step,
        tiny={"B": 2, "H": 2, "K": 8, "V": 8},
        target=1.6,
        recipes={
            "k": lambda x, _: functional.normalize(x, dim=-1),
            "g": lambda x, _: -functional.softplus(x - 2),
            "beta": uniform,
        },
    ),
    Case(
        "ml_lstm",
        "loops",
        lambda **inputs: start_lstm(**inputs)(),
        tiny={"T": 5, "B": 2, "I": 8, "H": 8},
        target=1.1,
        recipes={"wi": by_fan_in, "wh": by_fan_in, "bias": scaled(0.1)},
        peers=(),
        others={"cudnn": start_lstm},
    ),
    Case(
        "ml_lstm_backward",
        "loops",
        lambda **inputs: start_lstm_training(**inputs)(),
        tiny={"T": 5, "B": 2, "I": 8, "H": 8},
        target=0.9,
        recipes={"wi": by_fan_in, "wh": by_fan_in, "bias": scaled(0.1)},
        peers=(),
        others={"cudnn": start_lstm_training},
    ),
)
