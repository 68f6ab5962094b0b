#!/usr/bin/env python3
"""Runs examples/gpt2.tx on the published checkpoint, and compares its next token with that of transformers.

    gpt2.py [--device DEVICE] [--tcc PATH]

It needs torch and transformers, and downloads about 550 MB once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, AutoTokenizer

TOP = Path(__file__).resolve().parents[2]
MODEL = "openai-community/gpt2"
LONGEST_SECONDS = 10
PROMPTS = (
    "Hello",
    "The Eiffel Tower is located in the city of",
    "One, two, three, four,",
    "import numpy as",
    "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of",
)


def next_logits(command, tokens):
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-i", f"tokens={tokens}", "-o", f"logits={folder}/logits.npy"]
        subprocess.run([*command, *arguments], check=True, stdout=subprocess.DEVNULL)
        return np.load(f"{folder}/logits.npy")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tcc", default=Path(os.environ.get("TX_BUILD", TOP / "build")) / "tcc")
    options = parser.parse_args()
    checkpoint = hf_hub_download(MODEL, "model.safetensors")
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)
    command = [options.tcc, TOP / "examples/gpt2.tx", "--device", options.device, "-i", f"model={checkpoint}"]

    passed = 0
    for prompt in PROMPTS:
        tokens = tokenizer.encode(prompt)
        with torch.no_grad():
            theirs = int(model(torch.tensor([tokens])).logits[0, -1].argmax())
        began = time.perf_counter()
        ours = int(next_logits(command, tokens).argmax())
        seconds = time.perf_counter() - began
        good = ours == theirs and seconds < LONGEST_SECONDS
        passed += good
        words = f"{tokenizer.decode([ours])!r}, where transformers gives {tokenizer.decode([theirs])!r}"
        print(f"{'passed' if good else 'FAILED'} {prompt!r}: {words}; {len(tokens)} tokens, {seconds:.1f} s")
    print(f"{passed} passed, {len(PROMPTS) - passed} failed")
    return int(passed < len(PROMPTS))


if __name__ == "__main__":
    sys.exit(main())
