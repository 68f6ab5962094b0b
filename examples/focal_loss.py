#!/usr/bin/env python3
"""Trains a PyTorch model to tell three spirals apart, with the fused loss of focal_loss.tx."""

import argparse
import math
from pathlib import Path

import torch

import tx.torch

CLASSES, BATCH, STEPS = 3, 256, 300


def spirals(device: str) -> tuple[torch.Tensor, torch.Tensor]:
    target = torch.randint(CLASSES, (BATCH,), device=device)
    radius = 0.2 + 2 * torch.rand(BATCH, device=device)
    angle = 2 * radius + 2 * math.pi * target / CLASSES + 0.2 * torch.randn(BATCH, device=device)
    return torch.stack([radius * angle.cos(), radius * angle.sin()], 1), target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    layers = torch.nn.Linear(2, 64), torch.nn.GELU(), torch.nn.Linear(64, CLASSES)
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    focal_loss = tx.torch.compile_file(Path(__file__).with_name("focal_loss.tx"))
    for step in range(1, STEPS + 1):
        points, target = spirals(device)
        loss, right = focal_loss(model(points), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.4f}, {right.item()} of {BATCH} right")


if __name__ == "__main__":
    main()
