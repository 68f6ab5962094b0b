"""What a case of targets.py consists of, and the recipes for data that cases share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

# Makes an input from standard normal f32 values of its shape, and the inputs that are declared before it.
Recipe = Callable[[torch.Tensor, dict[str, torch.Tensor]], torch.Tensor]


@dataclass(frozen=True)
class Case:
    name: str
    topic: str
    target: float | None  # the least speedup over the best peer
    peer: Callable[..., Any]  # takes the inputs by name, gives the outputs in order, and updates the states
    tiny: dict[str, int]  # the sizes of a rehearsal
    source: str = ""  # by default, that of NAME.tx
    sizes: dict[str, int] = field(default_factory=dict)
    recipes: dict[str, Recipe] = field(default_factory=dict)
    # The first is `peer` as it is, under this label. "compile" is `peer` under torch.compile, and is left out
    # where that would only call the same library.
    labels: tuple[str, ...] = ("eager", "compile")
    tolerance: float | None = None  # on the norm of the difference, over that of the peer's result
    # Gives the last elements of each output in f64. Our error is then held to a multiple of the peer's.
    exact: Callable[..., tuple[torch.Tensor, ...]] | None = None

    def text(self) -> str:
        return self.source or Path(__file__).with_name(f"{self.name}.tx").read_text()


def with_gradients(function: Callable[..., Any], upstream: torch.Tensor, *inputs: torch.Tensor) -> Any:
    output, pull_back = torch.func.vjp(function, *inputs)
    return output, *pull_back(upstream)


def by_fan_in(x: torch.Tensor, _: object) -> torch.Tensor:
    return x / math.sqrt(x.shape[1])


def near_one(x: torch.Tensor, _: object) -> torch.Tensor:
    return 1 + 0.1 * x
