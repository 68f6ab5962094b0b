"""Where each figure of the benchmarks' JSON stands in docs/performance.md."""

import json
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import suite
from page import Page, PageError
from suite import Record

PAGE = Path("docs/performance.md")
SECTIONS = {"Bound by memory": suite.MEMORY_BOUND, "Products": suite.PRODUCTS, "Attention": suite.ATTENTIONS}
COMPILE = "`torch.compile`"
PEERS = {
    "compile": COMPILE,
    "max-autotune": "`max-autotune`",
    "cublaslt": "cuBLASLt",
    "cudnn": "cuDNN",
    "flash": "FlashAttention",
    "flex": "FlexAttention",
    "product": "a product, then `min`",
}
DECODING_PEERS = {
    "generate": "transformers' `generate`, with a compiled static cache",
    "loop": "a bare loop over that model, compiled as a CUDA graph",
}
ROW_CASES = {
    "softmax bf16": "softmax, `bf16`",
    "softmax f32": "softmax, `f32`",
    "layer_norm bf16": "layer norm, `bf16`",
}
DECODING, INT4 = "a decoding step", "the same with int4 weights"
PROMPT, RESNET = "a prompt of 2,048 tokens", "ResNet-18 at batch 64"
TRAINING_STEP = "`mlp`: a whole step with AdamW"

# The sentences that hold figures, each with its section.
MACHINE = "Performance", "figures are from an {gpu} with PyTorch {torch},"
COPY_RATE = "Method", "reaches there, {rate:,.0f} GB/s;"
MEMORY_MEANS = (
    "Bound by memory",
    "mean is **{speedup:.3f}x** the best peer, and the mean share of the copy rate {share:.0%}.",
)
F32_ERRORS = "Products", "the result's norm, is {ours}, and its peer's {peer}. "
SHAPE_MEANS = (
    "Products",
    "mean is **{speedup:.2f}x**. Without the two shapes whose odd rows slow cuBLAS down, it is {even:.2f}x.",
)
EARLY_DECODING = "Attention", "takes {long:.1f} us in a cache of 32,768, and {short:.1f} us in one of 512."
SWEEP_MACHINE = "Attention", "against cuDNN, on an {gpu} with `--tune {tune}`,"
SWEEP_MEANS = (
    "Attention",
    "mean is **{speedup:.2f}x**, and the error against `f64` is within about {error:.0%} of cuDNN's. "
    "A causal length of 131,072 is {longest:.2f}x.",
)
MODEL_COSTS = (
    "Models",
    "weights at {share:.0%} of the copy rate. The Llama's kernels for a prompt are loaded {cold:.1f} s "
    "after a cold start and {warm:.2f} s after a warm one, and those for a step take {step_cold:.1f} s and "
    "{step_warm:.2f} s more; reading the weights is not counted. "
    "It then holds {held_MB:,.0f} MB on the GPU, {excess:.1%} more than",
)
GRADIENT_MEANS = (
    "Gradients",
    "operators is **{speedup:.2f}x**. The step takes {ours:,.0f} MB, and the compiled peer's {peer:,.0f} MB.",
)


def card(report: Record) -> str:
    return str(report["gpu"]).removeprefix("NVIDIA ")


def whole(value: float) -> str:
    return f"{value:,.0f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def scientific(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-")


def write_workloads(page: Page, report: Record) -> None:
    rows = {row["name"]: row for row in report["workloads"]}
    for section, names in SECTIONS.items():
        page.update_rows(section, "workload", {f"`{name}`": workload_cells(rows[name]) for name in names})
    release = ".".join(report["torch"].split(".")[:2])
    page.set_sentence(*MACHINE, gpu=card(report), torch=release)
    page.set_sentence(*COPY_RATE, rate=report["copy_GBps"])
    speedup, share = (report["summary"][mean]["quick"] for mean in ("speedup", "copy_share"))
    page.set_sentence(*MEMORY_MEANS, speedup=speedup, share=share)
    errors = rows["matmul_f32"]["errors_against_f64"]
    page.set_sentence(*F32_ERRORS, ours=scientific(errors["quick"]), peer=scientific(errors["peer"]))


def workload_cells(row: Record) -> dict[str, str]:
    ours, peer = row["ours"]["quick"], str(row["best_peer"])
    return {
        "us": whole(ours["us"]),
        "best peer": PEERS.get(peer, peer),
        "its us": whole(row["peers_us"][peer]),
        "speedup": times(ours["speedup"]),
    } | ({"of copy": f"{ours['copy_share']:.0%}"} if row["name"] in suite.MEMORY_BOUND else {})


def write_gradients(page: Page, report: Record) -> None:
    cases, step = report["cases"], report["cases"]["mlp"]
    labels = {name: f"`{name}`" for name in suite.OPERATORS} | {"mlp": TRAINING_STEP}
    changes = {label: gradient_cells(cases[name]) for name, label in labels.items()}
    page.update_rows("Gradients", "forward and backward", changes)
    ours, peer = step["memory_MB"]["ours"], step["memory_MB"][best_compiled(step)]
    page.set_sentence(*GRADIENT_MEANS, speedup=report["summary"]["speedup"], ours=ours, peer=peer)


def best_compiled(row: Record) -> str:
    peers: dict[str, float] = row["peers_us"]
    return min(sorted({"compile", *peers} - {"eager"}), key=peers.__getitem__)


def gradient_cells(row: Record) -> dict[str, str]:
    return {
        "us": whole(row["us"]),
        "launches": str(row["launches"]),
        "eager": whole(row["peers_us"]["eager"]),
        COMPILE: whole(row["peers_us"][best_compiled(row)]),
        "speedup": times(min(row["peers_us"].values()) / row["us"]),
    }


def model_lines(label: str, row: Record, peers: dict[str, str]) -> Iterable[list[str]]:
    """One for each peer, of which only the first names the case."""
    rate = f": {whole(row['tokens_per_s'])} tokens/s" if "tokens_per_s" in row else ""
    ours = [label + rate, whole(row["us"])]
    for peer, name in peers.items():
        yield [*ours, name, whole(row["peers_us"][peer]), times(row["peers_us"][peer] / row["us"])]
        ours = ["", ""]


def write_models(page: Page, report: Record) -> None:
    cases = report["cases"]
    lines = [
        *model_lines(DECODING, cases["decode"], DECODING_PEERS),
        *model_lines(INT4, cases["int4"], {"ours in bf16": "ours in `bf16`"}),
        *model_lines(PROMPT, cases["prefill"], {"compile": COMPILE}),
        *model_lines(RESNET, cases["resnet"], {"compile": COMPILE}),
    ]
    page.set_table("Models", "case", lines)
    seconds = {name.removesuffix("_ms"): ms / 1e3 for name, ms in cases["start"].items()}
    page.set_sentence(*MODEL_COSTS, share=cases["decode"]["copy_share"], **seconds, **cases["memory"])


def latency_cells(row: Record) -> dict[str, str]:
    return {"cold": whole(row["cold_ms"]), "quick": whole(row["quick_ms"]), "warm": f"{row['warm_ms']:.1f}"}


def write_latencies(page: Page, report: Record) -> None:
    for section, names in SECTIONS.items():
        page.update_rows(section, "workload", {f"`{name}`": latency_cells(report[name]) for name in names})


def write_row_lengths(page: Page, report: Record) -> None:
    shares = {row["name"]: row["ours"]["quick"]["copy_share"] for row in report["workloads"]}
    changes = {
        label: {whole(length): f"{shares[f'{case} {length}']:.0%}" for length in suite.ROW_LENGTHS}
        for case, label in ROW_CASES.items()
    }
    page.update_rows("Bound by memory", "row length", changes)


def write_shapes(page: Page, rows: list[Record]) -> None:
    def label(row: Record) -> str:
        batch, m, n, k = row["shape"]
        return (f"{batch} of " if batch > 1 else "") + f"{m} x {n} x {k} {row['layout']}"

    measured = {label(row): [label(row), f"{row['us']['ours']:,.1f}", times(row["speedup"])] for row in rows}
    page.set_table("Products", "shape", [measured[row["shape"]] for row in page.table("Products", "shape")])
    page.set_sentence(
        *SHAPE_MEANS,
        speedup=statistics.geometric_mean(row["speedup"] for row in rows),
        even=statistics.geometric_mean(row["speedup"] for row in rows if row["shape"][-1] % 2 == 0),
    )


def write_attention_sweep(page: Page, report: Record) -> None:
    def speedup(row: Record) -> float:
        return float(row["us"]["cudnn"] / row["us"]["ours"])

    grid: dict[str, dict[int, list[str]]] = {}
    for row in report["sweep"]:
        *_, length, size = row["shape"]
        by_length = grid.setdefault(f"{size}{', causal' * row['causal']}", {})
        by_length.setdefault(length, []).append(f"{speedup(row):.2f}")
    lines = [[label, *map(", ".join, by_length.values())] for label, by_length in grid.items()]
    page.set_table("Attention", "head size", lines)
    page.set_sentence(*EARLY_DECODING, **report["early_decoding_us"])
    page.set_sentence(*SWEEP_MACHINE, gpu=card(report), tune=report["tune"])
    page.set_sentence(
        *SWEEP_MEANS,
        speedup=statistics.geometric_mean(map(speedup, report["sweep"])),
        error=max(abs(row["error_ratio"] - 1) for row in report["sweep"]),
        longest=speedup(report["longest"]),
    )


OF_MAKE_BENCH = ("bench.json", "gradients.json", "models.json")
WRITERS: dict[str, Callable[[Page, Any], None]] = {
    "bench.json": write_workloads,
    "gradients.json": write_gradients,
    "models.json": write_models,
    "latency.json": write_latencies,
    "rows.json": write_row_lengths,
    "shapes.json": write_shapes,
    "attention.json": write_attention_sweep,
}


def refuse_failure(part: Record) -> Record:
    if "error" in part or part.get("wrong"):
        raise PageError(f"a case failed: {part.get('error') or part['wrong'][0]}")
    return part


def refuse_other_card(page: Page, report: Record) -> None:
    named = page.sentence(*MACHINE)["gpu"]
    if card(report) != named:
        raise PageError(f"it is from an {card(report)}, but the first sentence of {PAGE} names an {named}")


def write(page: Page, path: Path, any_card: bool = False) -> None:
    """Takes only a whole run in which all passed, on the card of the page, so that no table mixes runs."""
    try:
        report = json.loads(path.read_text(), object_hook=refuse_failure)
        if path.name in (*OF_MAKE_BENCH, "rows.json") and not any_card:
            refuse_other_card(page, report)
        WRITERS[path.name](page, report)
    except KeyError as error:
        raise PageError(f"{path}: it lacks {error}, so it is not of a whole run on a GPU") from None
    except (OSError, ValueError, PageError) as error:
        raise PageError(f"{path}: {error}") from None
