"""What a case consists of, and the recipes for data that cases share."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import tx
from suite import TOP

Tensors = dict[str, Tensor]
Call = Callable[[], Any]
# Makes an input from standard normal f32 values of its shape, and the inputs that are declared before it.
Recipe = Callable[[Tensor, Tensors], Tensor]

DTYPES = {
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "f8e4m3": torch.float8_e4m3fn,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
COMPILE_MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
COMPILED_PEERS = {*COMPILE_MODES, "compile+fused", "flex"}
EAGER = ("eager",)  # where torch.compile would only call the same library, or take minutes


@dataclass(frozen=True)
class Case:
    name: str
    topic: str
    reference: Callable[
        ..., Any
    ]  # takes the inputs by name, gives the outputs in order, and updates the states
    tiny: Mapping[str, int | str]  # the sizes, and any types, of a rehearsal
    target: float | None = None  # the least speedup over the best peer
    source: str | Path = ""  # by default, programs/NAME.tx
    sizes: dict[str, int] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    tf32: bool = False  # our f32 products may use it

    # The reference is timed under these labels: by torch.compile for those of COMPILE_MODES, else as it is.
    peers: tuple[str, ...] = ("eager", "compile")
    # More peers. Each takes the inputs, prepares what a user would keep between runs, and gives a call.
    others: dict[str, Callable[..., Call]] = field(default_factory=dict)
    # Another case, and how many times its time this one may take.
    baseline: tuple[str, float] | None = None

    checked_by: str = "reference"  # on a GPU: a peer, where the reference would not fit
    strict: bool = False  # each element must be near the peer's, and not only all of them by their norm
    tolerance: float | dict[str, float] | None = None  # on that norm, if not by the types; perhaps by result
    # Either side of a near tie is right, so a position may be judged by what it selects among the inputs.
    selected: dict[str, Callable[[Tensor, Tensors], Tensor]] = field(default_factory=dict)
    # Gives the last elements of each output in f64. Our error is then held to a multiple of the peer's.
    exact: Callable[..., tuple[Tensor, ...]] | None = None
    error_ratio: float = 2

    def text(self) -> str:
        source = self.source or TOP / "bench" / "programs" / f"{self.name}.tx"
        return source if isinstance(source, str) else source.read_text()

    def flags(self) -> list[str]:
        """For the command."""
        return ["--tf32"] * self.tf32

    def labels(self) -> list[str]:
        return [*self.peers, *self.others]

    def peer(self, label: str, inputs: Tensors) -> Call:
        if label in self.others:
            return self.others[label](**inputs)
        if label in COMPILE_MODES:
            compiled = torch.compile(self.reference, mode=COMPILE_MODES[label], dynamic=False)
            return functools.partial(compiled, **inputs)
        return functools.partial(self.reference, **inputs)

    def inputs(self, program: tx.Program, device: str) -> Tensors:
        """Without a recipe, floats are standard normal, integers are any, and a default stays."""
        torch.manual_seed(0)
        inputs: Tensors = {}
        for name, info in program.inputs.items():
            dtype = DTYPES[str(info.dtype)]
            if name in self.recipes:
                x = self.recipes[name](torch.randn(info.shape, device=device), inputs)
            elif info.optional and info.role == "input":
                continue
            elif dtype.is_floating_point:
                x = torch.randn(info.shape, device=device)
            else:
                x = torch.randint(
                    torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, info.shape, device=device
                )
            inputs[name] = x.to(device, dtype).contiguous()
        return inputs

    def skewed(self, **recipes: Recipe) -> "Case":
        """The same on data that is as uneven as can be, which may take twice the time."""
        return replace(
            self,
            name=f"{self.name}_skewed",
            target=None,
            source=self.text(),
            recipes=self.recipes | recipes,
            peers=(),
            others={},
            baseline=(self.name, 2),
        )


# ---- For references


def with_gradients(function: Callable[..., Any], upstream: Tensor, *inputs: Tensor) -> Any:
    output, pull_back = torch.func.vjp(function, *inputs)
    return output, *pull_back(upstream)


def steps(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device, dtype=like.dtype)


def channels_first(x: Tensor) -> Tensor:
    """Channels-last memory, in the order of dimensions that PyTorch names it by."""
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


# ---- Recipes


def constant(value: float) -> Recipe:
    return lambda x, _: torch.full_like(x, value)


def scaled(factor: float) -> Recipe:
    return lambda x, _: x * factor


def below(end: Callable[[Tensors], int]) -> Recipe:
    return lambda x, earlier: torch.randint(end(earlier), x.shape, device=x.device)


def by_fan_in(x: Tensor, _: object) -> Tensor:
    return x / math.sqrt(x.shape[-1])


def by_filter_size(x: Tensor, _: object) -> Tensor:
    return x / math.sqrt(x[0].numel())


def near_one(x: Tensor, _: object) -> Tensor:
    return 1 + 0.1 * x


def uniform(x: Tensor, _: object) -> Tensor:
    return torch.rand_like(x)


def pixels(x: Tensor, _: object) -> Tensor:
    return (x * 35 + 110).clamp(0, 255)
