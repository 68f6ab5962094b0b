#!/usr/bin/env python3
"""Times examples/serve.c in bf16, on checkpoints saved from a random initialisation.

1, 8, 32, 64  a decoding step for so many users of a Llama-3-8B-shaped model, with 1,024 cached tokens each
int4          that for 32 users with int4 weights, beside ours in bf16
small         that for one user of a Llama-3.2-1B-shaped model
prompt        2,048 tokens of that model in one chunk, beside torch.compile as a CUDA graph

Tokens are checked against PyTorch's logits. The share of the copy rate counts the weights, less an embedding
that is not the head, and the cache as read once a step. The status is 1 if a case fails.
"""

import functools
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import models  # isort: skip; it says what to install
import torch

import measure
import suite
from suite import Record

SERVER = suite.BUILD / "examples/serve"
PROMPTS = 8  # whose mean is taken


@dataclass(frozen=True)
class Service:
    """What one run of the server answered, in the order of the requests, and its report."""

    answers: list[list[int]]
    report: str

    def seconds(self, verb: str) -> float:
        count, rate = re.findall(rf"{verb} (\d+) tokens at (\S+) tokens/s", self.report)[0]
        return int(count) / float(rate)


class Bench:
    def __init__(self, folder: Path, tune: str, tiny: bool) -> None:
        self.folder, self.tune, self.tiny = folder, tune, tiny
        self.device = "cpu" if tiny else "cuda"
        self.cached, self.steps, self.prompt_length = (40, 2, 16) if tiny else (1024, 256, 2048)

    @functools.cached_property
    def small(self) -> models.Checkpoint:
        return models.save_llama(self.folder / "small", self.device, self.tiny)

    @functools.cached_property
    def large(self) -> models.Checkpoint:
        return models.save_llama(self.folder / "large", self.device, self.tiny, large=True)

    def load(self, checkpoint: models.Checkpoint) -> Any:
        return models.load_language_model(checkpoint, self.device, torch.bfloat16)

    def random_prompts(self, model: Any, count: int, length: int) -> torch.Tensor:
        return torch.randint(model.config.vocab_size, (count, length), device=self.device)

    def serve(
        self, checkpoint: models.Checkpoint, prompts: torch.Tensor, counts: list[int], *options: object
    ) -> Service:
        """A prompt is one chunk, and the cache has room for all requests."""
        context = 2 * max(self.cached, prompts.shape[1])
        command = [
            SERVER,
            models.EXAMPLES / "serve.tx",
            checkpoint.folder,
            *checkpoint.definitions(),
            *options,
        ]
        command += ["--chunk", prompts.shape[1], "--context", context, "--cache", len(prompts) * context]
        command += ["--device", self.device, "--tune", self.tune]
        lines = [
            f"{' '.join(map(str, prompt))} count={count}\n"
            for prompt, count in zip(prompts.tolist(), counts, strict=True)
        ]
        done = subprocess.run(list(map(str, command)), input="".join(lines), capture_output=True, text=True)
        if done.returncode or "error" in done.stdout:
            raise RuntimeError(f"the server failed: {done.stderr.strip()} {done.stdout[:200]}")
        answers = sorted(
            [int(word) for word in re.findall(r"\d+", line)] for line in done.stdout.splitlines()
        )
        return Service([answer[1:] for answer in answers], done.stderr)

    def time_steps(self, checkpoint: models.Checkpoint, model: Any, users: int, *options: object) -> Record:
        """One user joins in each round, and all end together. A run that ends as the last has joined tells
        how much of a whole one has fewer users."""
        prompts = self.random_prompts(model, users, self.cached - (users + self.steps) // 2)
        short, long = (
            self.serve(
                checkpoint, prompts, [users - k + 1 + steps for k in range(users)], "--users", users, *options
            )
            for steps in (0, self.steps)
        )
        microseconds = (long.seconds("decoded") - short.seconds("decoded")) * 1e6 / self.steps
        wrong = [
            said for k in {0, users - 1} for said in models.judge_tokens(model, prompts[k], long.answers[k])
        ]
        return {"us": microseconds, "tokens_per_s": users * 1e6 / microseconds, "wrong": wrong}

    def decode(self, checkpoint: models.Checkpoint, users: int) -> Record:
        model = self.load(checkpoint)
        config = model.config
        cache = (
            users * self.cached * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * 4
        )
        weights = model.lm_head.weight.nbytes + sum(
            tensor.nbytes for tensor in model.model.layers.parameters()
        )
        return self.time_steps(checkpoint, model, users) | {"bytes": weights + cache}

    def int4(self) -> Record:
        model = self.load(self.large)
        in_bf16 = {"ours in bf16": self.time_steps(self.large, model, 32)["us"]}
        models.quantise(model)
        return self.time_steps(self.large, model, 32, "-DINT4=1") | {"peers_us": in_bf16}

    def prompt(self) -> Record:
        """Only ours fills a cache, draws a token, and waits for the host."""
        model = self.load(self.small)
        prompts = self.random_prompts(model, PROMPTS, self.prompt_length)
        service = self.serve(self.small, prompts, [1] * PROMPTS, "--users", 1)
        compiled = torch.compile(models.last_logits, dynamic=False, fullgraph=True)
        calls: dict[str, Callable[[], Any]] = {"compile": lambda: compiled(model, prompts[0])}
        return {
            "us": service.seconds("prefilled") * 1e6 / PROMPTS,
            "peers_us": suite.time_once(calls) if self.tiny else measure.race(calls),
            "wrong": models.judge_tokens(model, prompts[-1], service.answers[-1]),
        }


def for_users(users: int) -> Callable[[Bench], Record]:
    return lambda bench: bench.decode(bench.large, users)


CASES: dict[str, Callable[[Bench], Record]] = {
    **{str(users): for_users(users) for users in (1, 8, 32, 64)},
    "int4": Bench.int4,
    "small": lambda bench: bench.decode(bench.small, 1),
    "prompt": Bench.prompt,
}

if __name__ == "__main__":
    sys.exit(models.run(models.parse_options(__doc__, CASES, "serve.json"), Bench, CASES))
