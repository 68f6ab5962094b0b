"""GPT-2's training in PyTorch: as fast as it goes, and as train.c does it."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from suite import Record

# ---- The peer for speed


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, d: int) -> None:
        super().__init__()
        self.n1, self.n2 = torch.nn.LayerNorm(d), torch.nn.LayerNorm(d)
        shapes = ((1, 3), (1, 1), (1, 4), (4, 1))
        self.qkv, self.proj, self.fc, self.out = (torch.nn.Linear(i * d, o * d) for i, o in shapes)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.n1(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.proj(mixed.transpose(1, 2).flatten(2))
        return x + self.out(functional.gelu(self.fc(self.n2(x)), approximate="tanh"))


class GPT2(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int, length: int, d: int, layers: int) -> None:
        super().__init__()
        self.wte, self.wpe = (torch.nn.Parameter(0.02 * torch.randn(n, d)) for n in (vocabulary, length))
        self.layers = torch.nn.Sequential(*(Block(d) for _ in range(layers)), torch.nn.LayerNorm(d))

    def forward(self, tokens: Tensor, target: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, torch.bfloat16):
            logits = self.layers(functional.embedding(tokens, self.wte) + self.wpe) @ self.wte.T
            return functional.cross_entropy(logits.flatten(0, 1), target.flatten())


def time_step(model: GPT2, tokens: Tensor, target: Tensor) -> Record:
    """torch.compile, cuDNN's attention, bf16 autocast and fused AdamW, in one CUDA graph; no clipping."""
    optimiser = torch.optim.AdamW(model.parameters(), 3e-4, fused=True, capturable=True)
    forward = torch.compile(model)

    def step() -> None:
        optimiser.zero_grad()
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            forward(tokens, target).backward()
        optimiser.step()

    began, side, graph = time.perf_counter(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    row = {"ready_s": time.perf_counter() - began, "GB": torch.cuda.max_memory_allocated() / 1e9}
    with torch.cuda.graph(graph, stream=side):
        step()
    graph.replay()
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(10):
        graph.replay()
    torch.cuda.synchronize()
    return row | {"ms": (time.perf_counter() - began) * 100}


# ---- The peer for values


@dataclass(frozen=True)
class Recipe:
    """The fields are options of train.c."""

    batch: int
    length: int
    steps: int
    warmup: int
    rate: float
    accumulate: int = 1
    decay: float = 0.1
    clip: float = 1

    def options(self) -> list[str]:
        return [f"--{name}={value}" for name, value in vars(self).items()]

    def rate_at(self, step: int) -> float:
        if step < self.warmup:
            return self.rate * step / self.warmup
        done = (step - self.warmup) / max(self.steps - self.warmup, 1)
        return self.rate * (0.1 + 0.9 * (1 + math.cos(math.pi * done)) / 2)

    def sequences(self, corpus: Any, batch_number: int) -> Tensor:
        numbers = range(batch_number * self.batch, (batch_number + 1) * self.batch)
        starts = (n * 0x9E3779B97F4A7C15 % 2**64 * (len(corpus) - self.length) >> 64 for n in numbers)
        return torch.tensor(np.stack([corpus[at : at + self.length + 1] for at in starts]).astype(np.int64))


def load_model(checkpoint: Path, device: str) -> Any:
    """It is in evaluation mode, which leaves out the dropout."""
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32).to(device)


def train(model: Any, corpus: Any, recipe: Recipe, autocast: bool) -> list[float]:
    """Gives each step's loss."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim == rank], "weight_decay": decay}
        for rank, decay in ((1, 0), (2, recipe.decay))
    ]
    optimiser, losses = torch.optim.AdamW(groups, betas=(0.9, 0.95)), [0.0] * recipe.steps
    for step in range(recipe.steps):
        for part in range(recipe.accumulate):
            ids = recipe.sequences(corpus, step * recipe.accumulate + part).to(model.device)
            with torch.autocast(model.device.type, torch.bfloat16, enabled=autocast):
                logits = model(ids[:, :-1], use_cache=False).logits
                loss = functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten())
            (loss / recipe.accumulate).backward()
            losses[step] += loss.item() / recipe.accumulate
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        for group in optimiser.param_groups:
            group["lr"] = recipe.rate_at(step + 1)
        optimiser.step()
        optimiser.zero_grad()
    return losses
