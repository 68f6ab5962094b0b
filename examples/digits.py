#!/usr/bin/env python3
"""Trains digits.tx on four fifths of the digits that scikit-learn ships, and scores it on the rest.

The data is Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak, from the UCI Machine
Learning Repository.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

import tx

try:
    from sklearn.datasets import load_digits
except ImportError:
    sys.exit("This needs the scikit-learn package: pip install scikit-learn")

TRAINING = Path(__file__).with_name("digits.tx")
GUESSING = """
import "digits.tx"
input images: u8[N, 8, 8]
weights trained.*
logits = network(images, trained.k, trained.w1, trained.w2)
output guess[n] = argmax[c](logits[n, c])
"""

Arrays = dict[str, Any]


def split(seed: int) -> tuple[Arrays, Arrays]:
    """The digits to train on, and those held out."""
    digits = load_digits()
    order = np.random.default_rng(seed).permutation(len(digits.target))
    held_out, training = (
        {"images": digits.images[part].astype(np.uint8), "labels": digits.target[part].astype(np.uint8)}
        for part in np.split(order, [round(len(order) / 5)])
    )
    return training, held_out


def train(data: Arrays, options: argparse.Namespace) -> Arrays:
    """Gives the states after the last step."""
    with tx.compile_file(TRAINING, device=options.device, tune=options.tune) as program:
        program.define(STEPS=options.steps)
        for name, value in {**data, "seed": options.seed}.items():
            program.bind(name, value)
        if options.resume:
            program.bind_file(options.resume)
        last = options.steps if options.stop is None else min(options.stop, options.steps)
        for step in range(int(program.fetch("step")) + 1, last + 1):
            program.run()
            if step % 100 == 0:
                print(f"step {step}: loss {program.fetch('loss'):.4f}", flush=True)
        return {name: program.fetch(name) for name, info in program.outputs.items() if info.role == "state"}


def count_right(states: Arrays, data: Arrays, device: str) -> int:
    with tx.compile(GUESSING, device=device, path=TRAINING.with_name("guessing.tx")) as program:
        program.bind("images", data["images"])
        for name, value in states.items():
            program.bind(f"trained.{name}", value)
        program.run()
        return int((program.fetch("guess") == data["labels"]).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--tune", choices=("off", "quick", "full"), default="quick", help="default: quick")
    parser.add_argument("--seed", type=int, default=0, help="of the split and of the training")
    parser.add_argument("--steps", type=int, default=800, help="of the whole training; default: %(default)s")
    parser.add_argument("--stop", type=int, metavar="STEP", help="breaks off after this step")
    parser.add_argument("--save", type=Path, metavar="FILE.npz", help="writes the states at the end")
    parser.add_argument("--resume", type=Path, metavar="FILE.npz", help="give the same seed and steps")
    options = parser.parse_args()
    if options.seed < 0 or options.steps < 1:
        parser.error("the seed must be 0 or more, and the steps 1 or more")
    training, held_out = split(options.seed)
    try:
        states = train(training, options)
        if options.save:
            np.savez(options.save, **states)
        right, total = count_right(states, held_out, options.device), len(held_out["labels"])
    except (tx.Error, OSError) as error:
        sys.exit(str(error))
    print(f"{right} of {total} held-out digits are right: {right / total:.1%}")


if __name__ == "__main__":
    main()
