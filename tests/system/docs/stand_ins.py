"""Small random files in place of those that the manual takes a reader to have."""

import re

import numpy as np
from safetensors.numpy import save_file

from tests.system.models import test_models as models

VOCABULARY = 3000  # enough for the tokens in the manual


def with_layers(shapes, count):
    first = {name: shape for name, shape in shapes.items() if ".0." in name}
    for layer in range(count):
        shapes |= {name.replace(".0.", f".{layer}."): shape for name, shape in first.items()}
    return shapes


def checkpoint(shapes):
    def save(folder):
        random = np.random.default_rng(0)
        tensors = {name: models.random_tensor(random, name, shape) for name, shape in shapes.items()}
        folder.mkdir()
        save_file({name: each.astype("f4") for name, each in tensors.items()}, folder / "model.safetensors")

    return save


def array(*shape):
    return lambda path: np.save(path, np.random.default_rng(0).standard_normal(shape, "f4"))


def encoder_shapes(width=48):
    tables = {"word": VOCABULARY, "position": 16, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, width) for name, rows in tables.items()}
    inner = ["intermediate.dense", "output.dense", "output.LayerNorm"]
    inner += [f"attention.{name}" for name in ("self.query", "self.key", "self.value", *inner[1:])]
    for name in ["embeddings.LayerNorm", *(f"encoder.layer.0.{name}" for name in inner)]:
        shapes |= {f"{name}.weight": (width,) * (1 if "Norm" in name else 2), f"{name}.bias": (width,)}
    return shapes


EMBEDDING = (VOCABULARY, models.WIDTH)
LLAMA = models.llama_shapes(shared_width=models.WIDTH) | {"model.embed_tokens.weight": EMBEDDING}
MAKERS = {
    "x.npy": array(5, 77),
    "images.npy": array(1, 32, 32, 3),
    "tokens.npy": lambda path: np.save(path, np.arange(VOCABULARY, dtype="u2")),
    "gpt2": checkpoint(with_layers(models.gpt2_shapes() | {"wte.weight": EMBEDDING}, 12)),
    "smollm2": checkpoint(with_layers(LLAMA, 30)),
    "minilm": checkpoint(with_layers(encoder_shapes(), 6)),
    "resnet18": checkpoint(models.resnet_shapes((8, 8, 16, 16))),
}


def provide(folder, text):
    """Makes those that the text names. A reader's own, which the folder may link to, are left alone."""
    for name, make in MAKERS.items():
        path = folder / name
        if re.search(rf"(?<![\w/]){re.escape(name)}(?![\w.])", text):
            if path.is_symlink():
                path.unlink()
            if not path.exists():
                make(path)
