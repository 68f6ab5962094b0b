#!/usr/bin/env python3
"""Times GPT-2 124M's training step from examples/train.c, at 32 x 1,024 tokens, on made-up data.

step        with the peer's vocabulary of 50,304: the time, the GPU memory, and the time until it is ready
vocabulary  the same with the true one of 50,257
limit       the same as `step`, within 8 GB
peer        PyTorch's step, compiled and as a CUDA graph
loss        50 steps beside transformers, in f32 and under autocast, from the same weights and data
resume      whether a resumed run has the same bits as an unbroken one
kernels     where a step's time goes; only if it is named

They share a cache, which is cold for the first. Other processes on the GPU would spoil the memory's figures.
The status is 1 if a part fails, but not if it is only slow.
"""

import argparse
import filecmp
import functools
import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import suite
import train_peers
from suite import Record
from train_peers import Recipe

PROGRAM = suite.TOP / "examples" / "train_gpt2.tx"
FULL_SIZES = {"layers": 12, "width": 768, "heads": 12, "positions": 1024, "vocabulary": 50257}
TINY_SIZES = {"layers": 1, "width": 64, "heads": 1, "positions": 16, "vocabulary": 101}
LIMIT_GB = 8
LOSS_TOLERANCE = 0.01  # of the loss


def gpu_bytes_in_use() -> int:
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


@functools.cache
def context_bytes() -> int:
    """What a process takes before it allocates, which PyTorch's own figure leaves out."""
    return gpu_bytes_in_use()


def worst_difference(losses: list[float], exact: list[float]) -> float:
    return max(abs(a / b - 1) for a, b in zip(losses, exact, strict=True))


class Bench:
    def __init__(self, folder: Path, options: argparse.Namespace) -> None:
        self.folder, self.tune, self.tiny, self.patience = (
            folder,
            options.tune,
            options.tiny,
            options.patience,
        )
        self.sizes, self.batch, self.device = (
            (TINY_SIZES, 2, "cpu") if self.tiny else (FULL_SIZES, 32, "cuda")
        )
        self.padded_vocabulary = -(-self.sizes["vocabulary"] // 64) * 64
        self.tokens = folder / "tokens.npy"
        # By Zipf's law, and each second token follows from the one before, so there is much to learn.
        random, words = np.random.default_rng(0), self.sizes["vocabulary"]
        drawn = (words ** random.random(1 << 20)).astype(np.int64) - 1
        np.save(self.tokens, np.stack([drawn, (7 * drawn + 1) % words], 1).ravel().astype(np.uint16))

    def lines(self, run: Path, *arguments: object) -> Iterator[str]:
        """Those of train.c, as they come."""
        command = [suite.BUILD / "examples/train", PROGRAM, self.tokens, run, f"--device={self.device}"]
        command += [f"--tune={self.tune}", f"--batch={self.batch}", *arguments]
        command += [f"--{name}={value}" for name, value in self.sizes.items() if name != "vocabulary"]
        said = []
        # It would outlive a worker that is given up on, and keep the GPU.
        words = ["timeout", "--signal=KILL", str(self.patience), *map(str, command)]
        with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            for line in process.stdout or ():
                said.append(line)
                yield line
        if process.returncode:
            raise RuntimeError(f"train ended with status {process.returncode}: {''.join(said[-20:])}")

    def time(self, vocabulary: int, *arguments: object) -> Record:
        row: Record = {"cold": not any(Path(os.environ["TX_CACHE_DIR"]).iterdir())}
        before = 0 if self.tiny else gpu_bytes_in_use() + context_bytes()
        options = (f"--vocabulary={vocabulary}", "--steps=20", "--save=0", *arguments)
        for line in self.lines(self.folder / "timed", *options):
            if ready := re.match(r"ready on \S+ in (\S+) s", line):
                row["ready_s"] = float(ready[1])
            if line.startswith("step 10/") and not self.tiny:
                row["GB"] = (gpu_bytes_in_use() - before) / 1e9
            if last := re.match(r"step 20/.* (\S+) ms", line):
                row["ms"] = float(last[1])
        return row

    def step(self) -> Record:
        return self.time(self.padded_vocabulary)

    def vocabulary(self) -> Record:
        return self.time(self.sizes["vocabulary"])

    def limit(self) -> Record:
        return self.time(self.padded_vocabulary, f"--memory={LIMIT_GB}")

    def peer(self) -> Record:
        length = self.sizes["positions"]
        tokens, target = torch.randint(self.sizes["vocabulary"], (2, self.batch, length), device=self.device)
        model = train_peers.GPT2(self.padded_vocabulary, length, self.sizes["width"], self.sizes["layers"])
        if self.tiny:
            return {"ms": suite.time_once({"peer": lambda: model(tokens, target).backward()})["peer"] / 1e3}
        torch.cuda.reset_peak_memory_stats()
        return train_peers.time_step(model.cuda(), tokens, target)

    def first_weights(self) -> Path:
        """A fresh model, after one step that changes nothing."""
        run = self.folder / "fresh"
        if not (run / "step-1").exists():
            list(self.lines(run, f"--vocabulary={self.sizes['vocabulary']}", "--steps=1", "--rate=0"))
        return run / "step-1"

    def peers_losses(self, recipe: Recipe, autocast: bool) -> list[float]:
        torch.set_float32_matmul_precision("high")  # TF32 has an eighth of bf16's error, and is quick
        model = train_peers.load_model(self.first_weights(), self.device)
        return train_peers.train(model, np.load(self.tokens), recipe, autocast)

    def loss(self) -> Record:
        """Training amplifies rounding, most at a spike of the loss. So the noise is measured on the peer."""
        recipe = Recipe(self.batch, self.sizes["positions"], steps=50, warmup=10, rate=3e-4)
        options = (*recipe.options(), "--from", self.first_weights(), "--report=1", "--save=0")
        said = "".join(self.lines(self.folder / "loss", *options))
        ours = [float(loss) for loss in re.findall(r"loss (\S+),", said)]
        theirs, exact = (self.peers_losses(recipe, autocast) for autocast in (True, False))
        difference, noise = worst_difference(ours, exact), worst_difference(theirs, exact)
        wrong = [] if difference <= max(LOSS_TOLERANCE, 2 * noise) else ["the losses part"]
        row = {"ours": ours, "theirs": theirs, "exact": exact, "last_loss": ours[-1]}
        return row | {"difference": difference, "noise": noise, "wrong": wrong}

    def resume(self) -> Record:
        run, unbroken = self.folder / "resumed", self.folder / "unbroken"
        options = (f"--vocabulary={self.sizes['vocabulary']}", "--steps=6", "--save=3")
        list(self.lines(run, *options))
        (run / "step-6").rename(unbroken)
        list(self.lines(run, *options))
        files = [path.relative_to(unbroken) for path in unbroken.rglob("*.safetensors")]
        same, *others = filecmp.cmpfiles(unbroken, run / "step-6", files, shallow=False)
        shutil.rmtree(run)
        return {"same_files": len(same), "wrong": [f"{name} differs" for names in others for name in names]}

    def kernels(self) -> Record:
        """Those that do the same work in the same way are added up."""
        shape = (self.batch, self.sizes["positions"])
        ids = np.load(self.tokens).astype(np.int32)
        np.savez(self.folder / "batch.npz", tokens=np.resize(ids, shape), targets=np.resize(ids[1:], shape))
        inputs = ("-i", f"model={self.first_weights()}", "-i", self.folder / "batch.npz")
        report = suite.tcc(PROGRAM, *inputs, "--bench", "--tune", self.tune, "--device", self.device)
        alike: dict[object, list[Record]] = {}
        for kernel in report["kernels"]:
            alike.setdefault((kernel["kind"], kernel["flops"], kernel["bytes"]), []).append(kernel)
        totals = [
            each[0] | {"count": len(each), "us": sum(k["run_us"] for k in each)} for each in alike.values()
        ]
        form = "  {us:6.0f} us {count:3} {name:24} {kind:9} {gb_per_s:4.0f} GB/s {tflop_per_s:3.0f} TFLOP/s"
        lines = [form.format(**total) for total in sorted(totals, key=lambda total: -total["us"])]
        return {"ms": report["run_us"] / 1e3, "kernels": lines, "report": report["kernels"]}


USUAL_PARTS = ("step", "vocabulary", "limit", "peer", "loss", "resume")
FIGURES = {
    "ms": "{:.2f} ms",
    "GB": "{:.2f} GB",
    "ready_s": "ready in {:.1f} s",
    "last_loss": "the loss falls to {:.3f}",
    "difference": "within {:.3%} of the peer's in f32",
    "noise": "and the peer's in bf16 within {:.3%}",
    "same_files": "{} files are the same",
    "error": "FAILED: {}",
}


def measure_part(name: str, bench: Bench) -> Record:
    if bench.tiny:
        return dict(getattr(bench, name)())
    context_bytes()
    gc.collect()
    torch.cuda.empty_cache()
    return dict(getattr(bench, name)(), gpu=torch.cuda.get_device_name())


def describe(row: Record) -> str:
    parts = [form.format(row[key]) for key, form in FIGURES.items() if key in row]
    parts += ["from a cold cache"] * row.get("cold", False)
    return ", ".join(parts + [f"WRONG: {complaint}" for complaint in row.get("wrong", [])])


def comparisons(rows: dict[str, Record]) -> Iterator[str]:
    ms = {name: row["ms"] for name, row in rows.items() if "ms" in row}
    for first, second, target in (
        ("step", "peer", 1.1),
        ("vocabulary", "step", 1 / 1.03),
        ("limit", "step", 0.7),
    ):
        if first in ms and second in ms:
            yield f"{first} against {second}: {suite.against(ms[second] / ms[first], round(target, 3))}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=USUAL_PARTS, metavar="PART", help="default: all")
    suite.add_json_option(parser, "train.json")
    suite.add_tune_option(parser)
    suite.add_patience_option(parser)
    parser.add_argument("--tiny", action="store_true", help="rehearse on the CPU; the times mean nothing")
    options = parser.parse_args()
    if not set(options.names) <= {*USUAL_PARTS, "kernels"}:
        parser.error(f"the parts are {', '.join(USUAL_PARTS)} and kernels")
    rows: dict[str, Record] = {}
    with (
        tempfile.TemporaryDirectory() as folder,
        suite.empty_cache(),
        suite.Worker(options.patience) as worker,
    ):
        bench = Bench(Path(folder), options)
        for name in options.names:
            row = rows[name] = worker.call(measure_part, name, bench)
            print(f"{name:10} {describe(row)}", *row.get("kernels", [])[:50], sep="\n", flush=True)
            suite.save(options.json, {"torch": str(torch.__version__), "tune": options.tune, "parts": rows})
    for line in comparisons(rows):
        print(line)
    return suite.conclude({}, [suite.passed(row) for row in rows.values()], options.json)


if __name__ == "__main__":
    sys.exit(main())
