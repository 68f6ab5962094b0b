"""Each example against the same thing in NumPy, and its kernels against the reference."""

import math

import numpy as np
import pytest

from tests.paths import TOP

EXAMPLES = TOP / "examples"
RANDOM = np.random.default_rng(0)


@pytest.fixture
def run(tcc, sim):
    def run_example(name, *arguments, **inputs):
        source = (EXAMPLES / name).read_text()
        tcc.run(source)
        np.savez("in.npz", **inputs)
        sim.run(source, *(["-i", "in.npz"] if inputs else []), *arguments, "--check", "-o", "out.npz")
        return np.load("out.npz")

    return run_example


def test_softmax(run):
    x = RANDOM.standard_normal((5, 77))
    np.testing.assert_allclose(
        run("softmax.tx", x=x)["y"], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5
    )


def test_edges(run):
    image = RANDOM.integers(0, 256, (9, 13))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))
    sobel = np.outer([1, 2, 1], [1, 0, -1])
    expected = np.hypot(np.tensordot(windows, sobel), np.tensordot(windows, sobel.T))
    np.testing.assert_allclose(run("edges.tx", image=image)["edges"], expected, rtol=1e-5)


def test_kmeans(run):
    points = RANDOM.standard_normal((100, 2, 3)) + np.array([[-9], [9]])
    found = run("kmeans.tx", "-D", "K=2", "--steps", 3, points=points.reshape(200, 3))
    np.testing.assert_allclose(found["centres"], points.mean(0), rtol=1e-5)
    assert found["label"].tolist() == [0, 1] * 100


def test_classifier(run):
    shapes = {"embedding": (20, 8), "gain": (8,), "w": (8, 3), "bias": (3,)}
    weights = {name: RANDOM.standard_normal(shape) for name, shape in shapes.items()}
    tokens, target = RANDOM.integers(0, 20, (4, 5)), np.array([0, 2, 1, 2])
    found = run("classifier.tx", tokens=tokens, target=target, **weights)
    x = weights["embedding"][tokens].mean(1)
    x = x / np.sqrt((x**2).mean(1, keepdims=True) + 1e-6) * weights["gain"]
    logits = x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2 @ weights["w"] + weights["bias"]
    assert found["guess"].tolist() == logits.argmax(1).tolist()
    assert found["loss"] == pytest.approx(
        np.mean(np.log(np.exp(logits).sum(1)) - logits[range(4), target]), 1e-5
    )


def test_life(run):
    expected = np.zeros((8, 8))
    expected[1:4, 1:4] = [[0, 1, 0], [0, 0, 1], [1, 1, 1]]  # a glider moves one cell in four steps
    np.testing.assert_array_equal(run("life.tx", "--steps", 4)["board"], expected)
