"""Sends arrays saved by NumPy and by safetensors through the command, and loads what it writes."""

import functools
import json

from tests.kernels.command import write_program
from tests.runner.pool import need


def check_npy(layout, tcc, folder):
    need("numpy")
    import numpy as np

    x = np.random.default_rng(0).normal(size=(67, 1031)).astype(np.float32)
    saved = {
        "plain": x,
        "fortran": np.asfortranarray(x),
        "float64": x.astype("f8"),
        "big_endian": x.astype(">f4"),
    }
    np.save(folder / "x.npy", saved[layout])
    program = write_program(folder, "input x: f32[M, N]\noutput y = softmax(x)")
    tcc(program, "-i", f"x={folder}/x.npy", "-o", f"y={folder}/y.npy")
    y = np.load(folder / "y.npy")
    assert y.dtype == np.float32, f"y is {y.dtype}"
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-4)


def check_archive(kind, tcc, folder):
    """Tensors of several types, among them a scalar, an empty one and a state, all in one file."""
    need("numpy", "safetensors")
    import numpy as np
    from safetensors.numpy import load_file, save_file

    random = np.random.default_rng(1)
    given = {
        "table": random.normal(size=(50, 33)).astype(np.float16),
        "ids": random.integers(0, 50, 129),
        "keep": random.random(129) < 0.5,
        "step": np.array(3, np.int32),
        "count": random.integers(0, 9, 50).astype(np.int32),
        "nothing": np.zeros((0, 3)),
    }
    program = write_program(
        folder,
        """input table: f16[V, D]; input ids: i64[T]; input keep: bool[T]; input step: i32
        input nothing: f64[Z, 3]; state count: i32[V]
        output rows[t, d] = where(keep[t], table[ids[t], d], 0)
        output dropped = not keep
        output zeros[c] = sum[z](nothing[z, c])
        count[ids[t]] += step""",
    )
    suffix = "safetensors" if kind == "safetensors" else "npz"
    source, target = folder / f"in.{suffix}", folder / f"out.{suffix}"
    if kind == "safetensors":
        save_file(given, source, metadata={"format": "np"})
    else:
        (np.savez if kind == "npz" else np.savez_compressed)(source, **given)
    tcc(program, "-i", source, "-o", target)
    written = load_file(target) if kind == "safetensors" else dict(np.load(target))
    expected = {
        "rows": np.where(given["keep"][:, None], given["table"][given["ids"]], 0),
        "dropped": ~given["keep"],
        "zeros": np.zeros(3),
        "count": given["count"] + 3 * np.bincount(given["ids"], minlength=50).astype(np.int32),
    }
    assert written.keys() == expected.keys(), f"the file has {list(written)}"
    for name, array in expected.items():
        np.testing.assert_array_equal(written[name], array, name, strict=True)


def check_shards(tcc, folder):
    need("numpy", "safetensors")
    import numpy as np
    from safetensors.numpy import save_file

    layers = np.random.default_rng(2).normal(size=(2, 33, 33)).astype(np.float32)
    shards = {f"h.{k}.weight": f"model-{k + 1:05}-of-00002.safetensors" for k in range(2)}
    for (name, shard), layer in zip(shards.items(), layers, strict=True):
        save_file({name: layer}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    program = write_program(folder, "weights model.*\noutput y = model.h[0].weight @ model.h[1].weight")
    tcc(program, "-i", f"model={folder}", "-o", f"y={folder}/y.npy")
    np.testing.assert_allclose(np.load(folder / "y.npy"), layers[0] @ layers[1], atol=1e-4)


def check_bf16(tcc, folder):
    need("torch", "safetensors")
    import torch
    from safetensors.torch import load_file, save_file

    a, b = torch.randn(2, 67, 129, generator=torch.Generator().manual_seed(3)).bfloat16()
    save_file({"a": a.clone(), "b": b.clone()}, folder / "in.safetensors")
    program = write_program(folder, "input a, b: bf16[M, N]\noutput y = a * b")
    tcc(program, "-i", folder / "in.safetensors", "-o", folder / "out.safetensors")
    torch.testing.assert_close(load_file(folder / "out.safetensors")["y"], a * b, rtol=0, atol=0)


def file_tests(options):
    for layout in ("plain", "fortran", "float64", "big_endian"):
        yield f"npy/{layout}", functools.partial(check_npy, layout)
    for kind in ("npz", "compressed", "safetensors"):
        yield f"archive/{kind}", functools.partial(check_archive, kind)
    yield "safetensors/shards", check_shards
    yield "safetensors/bf16", check_bf16
