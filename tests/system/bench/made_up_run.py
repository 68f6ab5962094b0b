"""The benchmarks' JSON, with made-up times. Their own code writes it, around what would need a GPU."""

import itertools
import re
import sys

import pytest

import figures
import latency
import report
import suite
from page import Page
from tests.paths import TOP

PAGE = Page((TOP / "docs/performance.md").read_text())
MACHINE = {
    "gpu": f"NVIDIA {PAGE.sentence(*figures.MACHINE)['gpu']}",
    "torch": "2.12.1+cu130",
    "copy_GBps": 3000.4,
}


def row(topic, us, peers, **others):
    """As contest.py gives it, with what run.py adds."""
    return {
        "topic": topic,
        "target": None,
        "baseline": None,
        "wrong": [],
        "launches": 7,
        "scratch_bytes": 500e6,
        "prepare_s": 0.5,
        "input_bytes": 1000e6,
        "bytes": 1500e6,
        "us": us,
        "levels_us": {"quick": us},
        "peers_us": peers,
        "peers_scratch_bytes": {"eager": 900e6, "compile": 700e6, "compile+fused": 600e6},
        "peers_left_out": [],
    } | others


def workloads():
    """`heat` is a loss."""
    errors = {"ours": {"c": 3.14e-7}, "peer": {"c": 2.72e-6}}
    for topic, names in suite.GROUPS.items():
        peers = {"eager": 3000.0, "cudnn" if topic == "attentions" else "compile": 2000.0}
        for name in names:
            yield name, row(topic, 4000.0 if name == "heat" else 1000.0, peers, errors_against_f64=errors)
    for name, length in itertools.product(suite.ROW_WORKLOADS, suite.ROW_LENGTHS):
        yield f"{name}_{length}", row("rows", 1000.0, {})


def gradients():
    for name in (*suite.OPERATORS, "mlp"):
        peers = {"eager": 110.0 if name == "swiglu" else 400.0, "compile": 300.0}
        yield (
            f"grad_{name}",
            row("gradients", 100.0, peers | ({"compile+fused": 90.0} if name == "mlp" else {})),
        )


def products():
    for shape in (line["shape"] for line in PAGE.table("Products", "shape")):
        k = int(re.findall(r"\d+", shape)[-1])
        peers = {"cublas": 1234.56 * (3 if k % 2 else 0.5)}
        for slowdown, suffix in enumerate(figures.SHAPE_SUFFIXES, 1):
            own = row(f"shapes{suffix}", 1234.56 * slowdown, peers, sizes={"K": k})
            yield figures.product_name(shape) + suffix, own


def convolutions():
    kinds = itertools.product(figures.CONVOLUTION_PASSES, ("bf16", "f32", "tf32"), (1, 4))
    for direction, dtype, gain in kinds:
        peers = {"cudnn": 100.0 * gain * (0.5 if (direction, dtype) == ("dk", "f32") else 1)}
        yield f"conv_{direction}_{dtype}_{gain}", row("convolutions", 100.0, peers)


def attentions():
    sweep = itertools.product((64, 128), (1, 2, 4, 8, 16), ("full", "causal"), ("bf16", "f16"))
    for size, length, mask, dtype in (*sweep, (128, 128, "causal", "bf16")):
        peers = {"cudnn": 100.0 * (1 + (mask == "causal")) + length + 50 * (dtype == "f16")}
        yield f"forward_{size}_{length}k_{mask}_{dtype}", row("forward", 100.0, peers, error_ratio=1.04)
    yield "decode_early_in_32768", row("forward", 12.34, {})
    yield "decode_early_in_512", row("forward", 11.11, {})


def programs():
    yield "even", row("irregular", 1000.0, {"eager": 4000.0}, target=3, peers_left_out=["compile"])
    yield "skewed", row("irregular", 2500.0, {}, baseline=("even", 2))
    yield "slow", row("irregular", 2000.0, {"eager": 3000.0, "flex": 500.0}, target=1.1)
    yield "plain", row("others", 1000.0, {"compile": 900.0})


def cases():
    rows = dict(
        itertools.chain(workloads(), gradients(), products(), convolutions(), attentions(), programs())
    )
    return report.assemble(
        MACHINE | {"jobs": 1}, "quick", {name: each["topic"] for name, each in rows.items()}, rows
    )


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


def write(folder):
    suite.save(folder / "bench.json", cases())
    suite.save(folder / "models.json", models())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["latency", *suite.GROUPS, "--json", str(folder / "latency.json")])
        patch.setattr(latency, "milliseconds", lambda *call: 2400.0 if "off" in call else 7.0)
        assert latency.main() == 0
