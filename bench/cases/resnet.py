"""A training step of ResNet-50: f32 weights, convolutions in bf16, batch norm and SGD with momentum.

The layers are listed once, and both the program's statements and the PyTorch model follow that list.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import Case, Tensors, below, by_filter_size, channels_first, constant, near_one

DEPTHS, CLASSES = (3, 4, 6, 3), 1000
RATE, MOMENTUM, DECAY = 0.1, 0.9, 1e-4

# Rounding to bf16 flips some of the units in each of 49 layers, and the gradients follow.
STEP_TOLERANCE = 0.5

PRELUDE = f"""\
type F = bf16
size B = 128, S = 224, W = 64
input images: F[B, S, S, 3]
input labels: i32[B]

def conv(x[B, H, W, C], k[O, R, S, C], stride) {{
  y[b, h < (H - 1) // stride + 1, w < (W - 1) // stride + 1, o] =
    sum[r, s, c]((x[b, stride * h + r - R // 2, stride * w + s - S // 2, c] ?? 0) * k[o, r, s, c])
  return y
}}
def batch_norm(x[B, H, W, C], gain, bias, running_mean, running_var) {{
  mu[c] = mean[b, h, w](f32(x[b, h, w, c]))
  var[c] = mean[b, h, w]((x[b, h, w, c] - mu[c]) ** 2)
  y = F((x - mu) * rsqrt(var + 1e-5) * gain + bias)
  return y, 0.9 * running_mean + 0.1 * mu, 0.9 * running_var + 0.1 * var * (B * H * W / (B * H * W - 1))
}}
def pool(x[B, H, W, C]) {{
  y[b, h < (H + 1) // 2, w < (W + 1) // 2, c] =
    max[r < 3, s < 3](x[b, 2 * h + r - 1, 2 * w + s - 1, c] ?? -inf)
  return y
}}
def sgd(p, m, g) {{
  m = {MOMENTUM} * m + g + {DECAY} * p
  return p - {RATE} * m, m
}}
"""


@dataclass(frozen=True)
class Layer:
    """A convolution and its batch norm. Channels are sizes of the program."""

    name: str
    channels: str
    filters: str
    window: int = 1
    stride: int = 1

    def shapes(self) -> dict[str, str]:
        kernel = f"{self.filters}, {self.window}, {self.window}, {self.channels}"
        return {f"{self.name}_k": kernel} | dict.fromkeys(self.named("gain", "bias"), self.filters)

    def named(self, *kinds: str) -> list[str]:
        return [f"{self.name}_{kind}" for kind in kinds]

    def statement(self, result: str, x: str) -> str:
        k, gain, bias, mean, var = self.named("k", "gain", "bias", "mean", "var")
        convolved = f"conv({x}, F({k}), {self.stride})"
        return f"{result}, {mean}, {var} = batch_norm({convolved}, {gain}, {bias}, {mean}, {var})"

    def __call__(self, x: Tensor, tensors: Tensors) -> Tensor:
        k, gain, bias, mean, var = (tensors[name] for name in self.named("k", "gain", "bias", "mean", "var"))
        y = functional.conv2d(x, channels_first(k), None, self.stride, self.window // 2)
        return functional.batch_norm(y, mean, var, gain, bias, training=True)


@dataclass(frozen=True)
class Block:
    layers: tuple[Layer, Layer, Layer]
    shortcut: Layer | None

    def statements(self) -> Iterator[str]:
        for layer, x in zip(self.layers, ("x", "relu(y)", "relu(y)"), strict=True):
            yield layer.statement("y", x)
        if self.shortcut:
            yield self.shortcut.statement("x", "x")
        yield "x = relu(x + y)"

    def __call__(self, x: Tensor, tensors: Tensors) -> Tensor:
        first, second, third = self.layers
        y = third(second(first(x, tensors).relu(), tensors).relu(), tensors)
        return ((self.shortcut(x, tensors) if self.shortcut else x) + y).relu()


def list_blocks() -> Iterator[Block]:
    channels = "W"
    for stage, depth in enumerate(DEPTHS):
        narrow, wide = f"{1 << stage} * W", f"{4 << stage} * W"
        for number in range(depth):
            name, stride = f"s{stage}b{number}", 2 if stage > 0 and number == 0 else 1
            layers = (
                Layer(f"{name}a", channels, narrow),
                Layer(f"{name}b", narrow, narrow, 3, stride),
                Layer(f"{name}c", narrow, wide),
            )
            yield Block(layers, None if number else Layer(f"{name}d", channels, wide, 1, stride))
            channels = wide


STEM, BLOCKS = Layer("stem", "3", "W", 7, 2), tuple(list_blocks())
LAYERS = (STEM, *(layer for block in BLOCKS for layer in (*block.layers, block.shortcut) if layer))
PARAMETERS = {name: shape for layer in LAYERS for name, shape in layer.shapes().items()} | {
    "head_k": f"{CLASSES}, {LAYERS[-1].filters}",
    "head_bias": f"{CLASSES}",
}
STATISTICS = {name: layer.filters for layer in LAYERS for name in layer.named("mean", "var")}


def lines() -> Iterator[str]:
    yield PRELUDE
    yield from (f"state {name}, m_{name}: f32[{shape}]" for name, shape in PARAMETERS.items())
    yield from (f"state {name}: f32[{shape}]" for name, shape in STATISTICS.items())
    yield STEM.statement("x", "images")
    yield "x = pool(relu(x))"
    for block in BLOCKS:
        yield from block.statements()
    yield "features[b, c] = mean[h, w](x[b, h, w, c])"
    yield "logits = f32(F(features) @ transpose(F(head_k))) + head_bias"
    yield "output loss = mean[b](logsumexp(logits)[b] - logits[b, labels[b]])"
    yield from (f"{name}, m_{name} = sgd({name}, m_{name}, grad(loss, {name}))" for name in PARAMETERS)


def loss_of(images: Tensor, labels: Tensor, tensors: Tensors) -> Tensor:
    is_narrow = images.dtype == torch.bfloat16  # a rehearsal is in f32, where no rounding hides a mistake
    with torch.autocast(images.device.type, torch.bfloat16, enabled=is_narrow, cache_enabled=False):
        x = functional.max_pool2d(STEM(channels_first(images), tensors).relu(), 3, 2, 1)
        for block in BLOCKS:
            x = block(x, tensors)
        logits = functional.linear(x.mean((2, 3)), tensors["head_k"], tensors["head_bias"])
    return functional.cross_entropy(logits.float(), labels)


class Training:
    """A step on a copy of its own, with channels last, autocast and the fused optimiser."""

    def __init__(self, label: str, images: Tensor, labels: Tensor, **states: Tensor) -> None:
        self.parameters = {name: torch.nn.Parameter(states[name].clone()) for name in PARAMETERS}
        self.statistics = {name: states[name].clone() for name in STATISTICS}
        self.optimiser = torch.optim.SGD(
            list(self.parameters.values()), RATE, MOMENTUM, weight_decay=DECAY, fused=True
        )
        loss = loss_of if label == "eager" else torch.compile(loss_of, dynamic=False)
        self.loss = functools.partial(loss, images, labels.long())

    def __call__(self) -> Tensor:
        # A leaf that outlived its call would tie the backward pass to a stream outside the capture.
        leaves = {name: parameter.detach().requires_grad_() for name, parameter in self.parameters.items()}
        loss = self.loss(leaves | self.statistics)
        for name, gradient in zip(leaves, torch.autograd.grad(loss, list(leaves.values())), strict=True):
            self.parameters[name].grad = gradient.contiguous()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.detach()


def first_step(**inputs: Tensor) -> Tensor:
    training = Training("eager", **inputs)
    loss = training()
    for name, parameter in training.parameters.items():
        inputs[name].copy_(parameter.detach())
        inputs[f"m_{name}"].copy_(training.optimiser.state[parameter]["momentum_buffer"])
    for name, statistic in training.statistics.items():
        inputs[name].copy_(statistic)
    return loss


def faint(x: Tensor, _: object) -> Tensor:
    """A block starts near the identity, as is usual. Otherwise the gradients are chaotic."""
    return 0.1 * near_one(x, _)


MOMENTS = [f"m_{name}" for name in PARAMETERS]
CASES = (
    Case(
        "ml_resnet50_train",
        "dense",
        first_step,
        tiny={"B": 4, "S": 64, "W": 8, "F": "f32"},
        target=1.1,
        source="\n".join(lines()) + "\n",
        recipes={"labels": below(lambda _: CLASSES)}
        | dict.fromkeys((*PARAMETERS, *MOMENTS, *STATISTICS), constant(0))
        | {name: by_filter_size for name in PARAMETERS if name.endswith("_k")}
        | {name: near_one for name in PARAMETERS if name.endswith("_gain")}
        | {f"{block.layers[-1].name}_gain": faint for block in BLOCKS},
        peers=(),
        others={label: functools.partial(Training, label) for label in ("eager", "compile")},
        tolerance=dict.fromkeys((*PARAMETERS, *MOMENTS), STEP_TOLERANCE),
    ),
)
