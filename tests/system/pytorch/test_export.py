"""Modules that are exported, and run by the command as they are."""

import inspect
import subprocess

import numpy as np
import pytest

import tx
from tests.paths import BUILD

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

import tx.torch  # noqa: E402


def run(folder, **inputs):
    np.savez(folder / "inputs.npz", **{name: x.numpy() for name, x in inputs.items()})
    words = ["model.tx", "-i", "model=model.safetensors", "-i", "inputs.npz", "-o", "outputs.npz"]
    subprocess.run([BUILD / "tcc", *words, "--device", "cpu"], cwd=folder, check=True, capture_output=True)
    return {name: torch.from_numpy(x) for name, x in np.load(folder / "outputs.npz").items()}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.head = nn.Linear(8, 5)
        self.register_buffer("prior", torch.randn(5), persistent=False)

    def forward(self, images, temperature):
        tokens = self.encoder(self.stem(images).flatten(2).mT)
        logits = self.head(tokens.mean(1)) / temperature + self.prior * torch.tensor([1.0, 2, 3, 4, 5])
        return {"logits": logits, "best": logits.argmax(1), "prior": self.prior}


@torch.no_grad()
def test_a_module_with_a_batch_that_may_change(tmp_path):
    module, shapes = Classifier().eval(), [{0: torch.export.Dim("batch", max=16)}, None]
    tx.torch.export(module, [torch.randn(2, 3, 8, 8), 2.0], tmp_path, dynamic_shapes=shapes)
    for batch in (1, 5):
        images = torch.randn(batch, 3, 8, 8)
        torch.testing.assert_close(run(tmp_path, images=images), module(images, 2.0))


def test_the_text_has_the_names_of_the_module(tmp_path):
    tx.torch.export(
        nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU(0.5)).bfloat16(), [torch.ones(2, 4).bfloat16()], tmp_path
    )
    assert (tmp_path / "model.tx").read_text() == (
        "# Translated from PyTorch.\n\n"
        "input input_2: bf16[2, 4]\nweights model.*\n\n"
        "def leaky_relu(x, slope) = where(x > 0, x, x * slope)\n\n"
        "layer_0[i, j] = sum[r](input_2[i, r] * model[0].weight[j, r]) + model[0].bias[j]\n"
        "layer_1 = leaky_relu(layer_0, 0.5)\n"
        "y = layer_1\n\noutput y\n"
    )


class Inverse(nn.Module):
    def forward(self, x):
        return torch.linalg.inv(x + 1)


def test_an_operator_with_no_rule_is_named_with_its_line(tmp_path):
    line = inspect.getsourcelines(Inverse.forward)[1] + 1
    with pytest.raises(
        tx.UsageError, match=rf"cannot export aten.linalg_inv_ex.default at .*test_export.py:{line}"
    ):
        tx.torch.export(Inverse(), [torch.eye(3)], tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_module_that_changes_its_buffers_or_has_an_unbounded_size(tmp_path):
    module, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    with pytest.raises(tx.UsageError, match=r"changes `\w+`.*\nhint: call `eval\(\)`"):
        tx.torch.export(module, [x], tmp_path)
    with pytest.raises(tx.UsageError, match="a dynamic size needs a bound"):
        tx.torch.export(module.eval(), [x], tmp_path, dynamic_shapes=[{0: torch.export.Dim("batch")}])
