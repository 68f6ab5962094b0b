"""Runs the examples in f32 on the published checkpoints, beside transformers and timm.

The language models must give the same 20 greedy tokens on three prompts, the encoder the same vectors for
them, and ResNet-18 the same top five on three images. BERT, ViT and ResNet-50 are exported from PyTorch, and
the command must give PyTorch's outputs. It downloads about 1.8 GB once.
The status is 1 if a check fails.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.paths import BUILD, TOP

NEW_TOKENS = 20
PROMPTS = (
    "Hello",
    "The Eiffel Tower is located in the city of",
    "It was the best of times, it was the worst of times, it was the age of wisdom, it was the age of",
)


def load(example, repository, device):
    from huggingface_hub import hf_hub_download

    import tx

    program = tx.compile_file(TOP / "examples" / example, device=device)
    program.define(F="f32")
    hf_hub_download(repository, "config.json")  # into the same folder
    program.bind_file(hf_hub_download(repository, "model.safetensors"), "model")
    return program


def our_tokens(program, prompt):
    tokens, position = list(prompt), 0
    for _ in range(NEW_TOKENS):
        program.bind("tokens", tokens[position:])
        program.bind("pos", position)
        program.run()
        position = len(tokens)
        tokens.append(int(program.fetch("token")))
    return tokens[len(prompt) :]


def their_tokens(model, prompt):
    """Not by `generate`, which follows the repository's settings and stops at the end of a text."""
    import torch

    tokens = list(prompt)
    for _ in range(NEW_TOKENS):
        tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def check_language_model(example, repository, device):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(repository)
    model = AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32).requires_grad_(False)
    with load(example, repository, device) as program:
        program.define(S=64)  # the reference evaluator goes through the whole cache
        for text in PROMPTS:
            prompt = tokenizer.encode(text)
            ours, theirs = our_tokens(program, prompt), their_tokens(model, prompt)
            yield repr(text), ours == theirs, tokenizer.decode(ours), tokenizer.decode(theirs)


def drawn_images():
    """Channels last, in about the range of a normalised photograph."""
    import torch

    y, x, colour = torch.meshgrid(*(torch.arange(float(n)) for n in (224, 224, 3)), indexing="ij")
    return {
        "stripes": 2 * torch.sin((x + y / 3) / 5 + colour),
        "rings": 2 * torch.cos(torch.hypot(x - 100, y - 120) / (3 + colour)),
        "a chequerboard": 3 * ((x // 28 + y // 28) % 2) - 1.5,
    }


def check_classifier(example, repository, device):
    import timm

    model = timm.create_model(f"hf_hub:{repository}", pretrained=True).eval().requires_grad_(False)
    with load(example, repository, device) as program:
        for name, image in drawn_images().items():
            program.bind("images", image[None])
            program.run()
            ours = (-program.fetch("logits")[0]).argsort()[:5].tolist()
            theirs = model(image.permute(2, 0, 1)[None])[0].topk(5).indices.tolist()
            yield name, ours == theirs, ours, theirs


def check_encoder(example, repository, device):
    import torch
    from transformers import AutoModel, AutoTokenizer

    batch = AutoTokenizer.from_pretrained(repository)(list(PROMPTS), padding=True, return_tensors="pt")
    mask = batch["attention_mask"]
    states = AutoModel.from_pretrained(repository).requires_grad_(False)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((states * mask[..., None]).sum(1)).numpy()
    with load(example, repository, device) as program:
        program.bind("tokens", batch["input_ids"].int())
        program.bind("length", mask.sum(1).int())
        program.run()
        for text, ours, theirs in zip(PROMPTS, program.fetch("embedding"), expected, strict=True):
            yield repr(text), abs(ours - theirs).max() < 1e-5, ours[:3].tolist(), theirs[:3].tolist()


def run_exported(model, inputs, device):
    """By the command, which is a client of tx.h and has no Python in it."""
    import numpy as np

    import tx.torch

    with tempfile.TemporaryDirectory() as folder:
        tx.torch.export(model, (), folder, keywords=inputs)
        np.savez(Path(folder, "in.npz"), **{name: x.numpy() for name, x in inputs.items()})
        words = ["model.tx", "-i", "model=model.safetensors", "-i", "in.npz", "-o", "out.npz"]
        subprocess.run(
            [BUILD / "tcc", *words, "--device", device], cwd=folder, check=True, stdout=subprocess.PIPE
        )
        return dict(np.load(Path(folder, "out.npz")))


def check_export(kind, repository, device):
    import transformers

    model = getattr(transformers, kind).from_pretrained(repository).eval().requires_grad_(False)
    if model.main_input_name == "pixel_values":
        inputs = {"pixel_values": drawn_images()["rings"].permute(2, 0, 1)[None].contiguous()}
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        inputs = dict(tokenizer(list(PROMPTS[:2]), padding=True, return_tensors="pt"))
    found = run_exported(model, inputs, device)
    for name, expected in model(**inputs).items():
        ours, theirs = found[name].ravel(), expected.numpy().ravel()
        yield (
            name,
            abs(ours - theirs).max() < 1e-4 * abs(theirs).max(),
            ours[:3].tolist(),
            theirs[:3].tolist(),
        )


MODELS = {  # name: the check, the package of its peer, the example or the class, the repository
    "gpt2": (check_language_model, "transformers", "gpt2.tx", "openai-community/gpt2"),
    "smollm2": (check_language_model, "transformers", "llama.tx", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "minilm": (check_encoder, "transformers", "encoder.tx", "sentence-transformers/all-MiniLM-L6-v2"),
    "resnet18": (check_classifier, "timm", "resnet18.tx", "timm/resnet18.a1_in1k"),
    "bert": (check_export, "transformers", "AutoModel", "google-bert/bert-base-uncased"),
    "vit": (check_export, "transformers", "AutoModelForImageClassification", "google/vit-base-patch16-224"),
    "resnet50": (check_export, "transformers", "AutoModelForImageClassification", "microsoft/resnet-50"),
}


def verdicts(name, device):
    check, peer, example, repository = MODELS[name]
    missing = [package for package in ("torch", peer) if not importlib.util.find_spec(package)]
    if missing:
        yield "SKIPPED", f"which needs `pip install {' '.join(missing)}`"
        return
    for case, same, ours, theirs in check(example, repository, device):
        difference = "" if same else f", where {peer} gives {theirs!r}"
        yield "passed" if same else "FAILED", f"{case}: {ours!r}{difference}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(MODELS)}")
    parser.add_argument("--device", default="cpu", help="default: %(default)s")
    options = parser.parse_args()
    if not set(options.names) <= set(MODELS):
        parser.error(f"the models are {', '.join(MODELS)}")
    counts = {"passed": 0, "FAILED": 0, "SKIPPED": 0}
    for name in options.names or MODELS:
        for verdict, detail in verdicts(name, options.device):
            counts[verdict] += 1
            print(f"{verdict} {name}, {detail}", flush=True)
    print(", ".join(f"{count} {verdict.lower()}" for verdict, count in counts.items()))
    return int(counts["FAILED"] > 0)


if __name__ == "__main__":
    sys.exit(main())
