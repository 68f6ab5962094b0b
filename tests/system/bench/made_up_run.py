"""The benchmarks' JSON, with made-up times. Their own `main` writes it, around what would need a GPU."""

import importlib
import re
import sys

import pytest

import suite
from tests.paths import TOP

PAGE = TOP / "docs/performance.md"
CARD = re.search(r"from an (.*?) with PyTorch", PAGE.read_text())[1]
MACHINE = {"gpu": f"NVIDIA {CARD}", "torch": "2.12.1+cu130", "copy_GBps": 2999.6}


def workload(case):
    """As measure.measure gives it. `heat` is a loss."""
    us = 4000.0 if case.workload == "heat" else 1000.0
    ours = {"us": us, "speedup": 2000 / us, "copy_share": 500 / us, "prepare_s": 0.5, "wrong": []}
    peer = "cudnn" if case.workload.startswith("attention") else "compile"
    return {
        "sizes": case.sizes,
        "bytes": 1 << 20,
        "launches": 1,
        "peers_us": {"eager": 3000.0, peer: 2000.0},
        "best_peer": peer,
        "errors_against_f64": {"quick": 3.14e-7, "peer": 2.72e-6} if case.workload == "matmul_f32" else {},
        "ours": {"quick": ours},
        "machine": MACHINE,
    }


def gradient(name):
    """As backward.measure_case gives it."""
    peers = {"eager": 110.0 if name == "swiglu" else 400.0, "compile": 300.0}
    memory = {"ours": 1500.0, "eager": 1900.0, "compile": 1700.0, "compile+fused": 1600.0}
    return {
        "us": 100.0,
        "peers_us": peers | ({"compile+fused": 90.0} if name == "mlp" else {}),
        "memory_MB": memory if name == "mlp" else {},
        "prepare_s": 0.5,
        "wrong": [],
        "launches": 7,
        "scratch_bytes": 0,
        "kernels": [],
        "machine": MACHINE,
    }


def models():
    """All of models.py needs PyTorch."""

    def case(us, peers, **others):
        return {"us": us, "peers_us": peers, "wrong": [], "speedup": min(peers.values()) / us, **others}

    def decoding(us, peers):
        return case(us, peers, tokens_per_s=1e6 / us, launches_a_layer=5.0, bytes=1 << 30, copy_share=0.61)

    cases = {
        "decode": decoding(800.0, {"generate": 3200.0, "loop": 2400.0}),
        "int4": decoding(500.0, {"ours in bf16": 800.0}),
        "prefill": case(5000.0, {"compile": 4000.0}, error_norm=0.01),
        "resnet": case(700.0, {"compile": 1400.0}, error_norm=0.01),
        "start": {"cold_ms": 1500.0, "warm_ms": 310.0, "step_cold_ms": 1300.0, "step_warm_ms": 270.0},
        "memory": {"held_MB": 2600.0, "excess": 0.012},
    }
    return MACHINE | {"transformers": "5.17.0", "cases": cases}


def product(batch, m, n, k, layout, _):
    times = {"ours": 1234.56, "cublas": 1234.56 * (3 if k % 2 else 0.5)}
    return {"shape": [batch, m, n, k], "layout": layout, "us": times, "wrong": []}


def prefill(shape, dtype, causal, _):
    times = {"ours": 100.0, "cudnn": 100.0 * (1 + causal) + shape[2] // 1024 + 50 * (dtype == "f16")}
    return {"shape": shape, "dtype": dtype, "causal": causal, "us": times, "error_ratio": 1.04, "wrong": []}


def write(folder):
    def run(script, file, *arguments, **replaced):
        module = importlib.import_module(script)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", [script, *arguments, "--json", str(folder / file)])
            patch.setattr(suite, "require_pytorch", lambda: None)
            patch.setattr(suite, "in_worker", lambda work, cases: ((case, work(case)) for case in cases))
            patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")  # or gradients.py would leave it set
            for name, function in replaced.items():
                patch.setattr(module, name, function)
            assert module.main() == 0

    run("run", "bench.json", measure_in_worker=lambda case, **_: workload(case))
    run("run", "rows.json", "--rows", measure_in_worker=lambda case, **_: workload(case))
    run("gradients", "gradients.json", "--jobs=1", measure_in_worker=lambda name, **_: gradient(name))
    suite.save(folder / "models.json", models())
    run("latency", "latency.json", *suite.GROUPS, milliseconds=lambda *call: 2400.0 if "off" in call else 7.0)
    run("shapes", "shapes.json", measure_shape=product)
    run(
        "attention",
        "attention.json",
        gpu_name=lambda: "NVIDIA H200",
        measure_prefill=prefill,
        measure_early_decoding=lambda _: {"long": 12.34, "short": 11.11},
    )
