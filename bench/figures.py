"""Where each figure of the benchmarks' JSON stands in docs/performance.md."""

import functools
import json
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

import suite
from page import Page, PageError, new_table
from report import best_peer, copy_share, speedup
from suite import Record

PAGE = Path("docs/performance.md")
SECTIONS = {"Bound by memory": suite.MEMORY_BOUND, "Products": suite.PRODUCTS, "Attention": suite.ATTENTIONS}
COMPILE = "`torch.compile`"
PEERS = {
    "compile": COMPILE,
    "max-autotune": "`max-autotune`",
    "cublas": "cuBLAS",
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
    "softmax": "softmax, `bf16`",
    "softmax_long": "softmax, `f32`",
    "layer_norm": "layer norm, `bf16`",
}
PROGRAMS = "Programs with targets"
# With whether each holds numbers.
PROGRAM_COLUMNS = {"program": False, "us": True, "best peer": False} | dict.fromkeys(
    ("its us", "speedup", "target", "of copy", "ready, s"), True
)
COMPARISON_COLUMNS = {"program": False, "against": False, "time": True, "at most": True}
SHAPE_SUFFIXES = ("", "_tf32", "_f64")
CONVOLUTION_PASSES = {
    "forward": "forward",
    "transposed": "transposed",
    "dx": "the image's gradient",
    "dk": "the filter's gradient",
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
SHAPES_MACHINE = "Products", "with cuBLAS on an {gpu}."
SHAPE_MEANS = (
    "Products",
    "mean in `bf16` is **{speedup:.2f}x**. Without the two shapes whose odd rows slow cuBLAS down, "
    "it is {even:.2f}x.",
)
CONVOLUTION_MEANS = (
    "Convolutions",
    "On an {gpu}, the geometric mean of all is **{speedup:.2f}x** and their median {median:.2f}x; "
    "the lowest is `{name}`, at {lowest:.2f}x.",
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


def release(report: Record) -> str:
    return ".".join(report["torch"].split(".")[:2])


def whole(value: float) -> str:
    return f"{value:,.0f}"


def times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def scientific(value: float) -> str:
    return f"{value:.1e}".replace("e-0", "e-")


def peer_cells(row: Record) -> dict[str, str]:
    peer = best_peer(row)
    return {
        "us": whole(row["us"]),
        "best peer": PEERS.get(peer, peer),
        "its us": whole(row["peers_us"][peer]),
        "speedup": times(speedup(row)),
    }


def write_workloads(section: str, page: Page, report: Record) -> None:
    rows = {name: report["cases"][name] for name in SECTIONS[section]}
    page.update_rows(section, "workload", {f"`{name}`": peer_cells(row) for name, row in rows.items()})
    page.set_sentence(*MACHINE, gpu=card(report), torch=release(report))
    page.set_sentence(*COPY_RATE, rate=report["copy_GBps"])


def write_memory_bound(page: Page, report: Record) -> None:
    write_workloads("Bound by memory", page, report)
    shares = {f"`{name}`": copy_share(report["cases"][name], report) for name in suite.MEMORY_BOUND}
    page.update_rows(
        "Bound by memory", "workload", {name: {"of copy": f"{share:.0%}"} for name, share in shares.items()}
    )
    page.set_sentence(
        *MEMORY_MEANS, speedup=report["summary"]["memory"]["speedup"], share=statistics.mean(shares.values())
    )


def write_products(page: Page, report: Record) -> None:
    write_workloads("Products", page, report)
    errors = report["cases"]["matmul_f32"]["errors_against_f64"]
    page.set_sentence(*F32_ERRORS, **{side: scientific(errors[side]["c"]) for side in ("ours", "peer")})


def write_gradients(page: Page, report: Record) -> None:
    operators = {f"`{name}`": report["cases"][f"grad_{name}"] for name in suite.OPERATORS}
    step = report["cases"]["grad_mlp"]
    changes = {label: gradient_cells(row) for label, row in (operators | {TRAINING_STEP: step}).items()}
    page.update_rows("Gradients", "forward and backward", changes)
    page.set_sentence(
        *GRADIENT_MEANS,
        speedup=statistics.geometric_mean(map(speedup, operators.values())),
        ours=(step["input_bytes"] + step["scratch_bytes"]) / 1e6,
        peer=(step["input_bytes"] + step["peers_scratch_bytes"][best_compiled(step)]) / 1e6,
    )


def best_compiled(row: Record) -> str:
    peers: dict[str, float] = row["peers_us"]
    return min(sorted({"compile", *peers} - {"eager"}), key=peers.__getitem__)


def gradient_cells(row: Record) -> dict[str, str]:
    return {
        "us": whole(row["us"]),
        "launches": str(row["launches"]),
        "eager": whole(row["peers_us"]["eager"]),
        COMPILE: whole(row["peers_us"][best_compiled(row)]),
        "speedup": times(speedup(row)),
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
    def share(name: str, length: int) -> str:
        return f"{copy_share(report['cases'][f'{name}_{length}'], report):.0%}"

    changes = {
        label: {whole(length): share(name, length) for length in suite.ROW_LENGTHS}
        for name, label in ROW_CASES.items()
    }
    page.update_rows("Bound by memory", "row length", changes)


def product_name(shape: str) -> str:
    return "product_" + shape.replace(" x ", "x").replace(" ", "_")


def write_shapes(page: Page, report: Record) -> None:
    """The three types share a table, and so must be of one run."""
    rows = {
        row["shape"]: [report["cases"][product_name(row["shape"]) + suffix] for suffix in SHAPE_SUFFIXES]
        for row in page.table("Products", "shape")
    }
    lines = [
        [shape, f"{types[0]['us']:,.1f}", *(times(speedup(row)) for row in types)]
        for shape, types in rows.items()
    ]
    page.set_table("Products", "shape", lines)
    page.set_sentence(*SHAPES_MACHINE, gpu=card(report))
    narrow = [types[0] for types in rows.values()]
    page.set_sentence(
        *SHAPE_MEANS,
        speedup=statistics.geometric_mean(map(speedup, narrow)),
        even=statistics.geometric_mean(speedup(row) for row in narrow if row["sizes"]["K"] % 2 == 0),
    )


def write_convolutions(page: Page, report: Record) -> None:
    gains = {name: speedup(report["cases"][name]) for name in report["topics"]["convolutions"]}

    def cell(direction: str, dtype: str) -> str:
        own = [gain for name, gain in gains.items() if name.startswith(f"conv_{direction}_{dtype}_")]
        return f"{statistics.geometric_mean(own):.2f}, {min(own):.2f}"

    lines = [
        [label, *(cell(direction, dtype) for dtype in ("bf16", "f32", "tf32"))]
        for direction, label in CONVOLUTION_PASSES.items()
    ]
    page.set_table("Convolutions", "pass", lines)
    slowest = min(gains, key=gains.__getitem__)
    page.set_sentence(
        *CONVOLUTION_MEANS,
        gpu=card(report),
        speedup=statistics.geometric_mean(gains.values()),
        median=statistics.median(gains.values()),
        name=slowest,
        lowest=gains[slowest],
    )


def write_forward(page: Page, report: Record) -> None:
    cases = report["cases"]
    grid = {
        f"{size}{', causal' * (mask == 'causal')}": [
            [cases[f"forward_{size}_{length}k_{mask}_{dtype}"] for dtype in ("bf16", "f16")]
            for length in (1, 2, 4, 8, 16)
        ]
        for size in (64, 128)
        for mask in ("full", "causal")
    }
    lines = [
        [label, *(", ".join(f"{speedup(row):.2f}" for row in cell) for cell in line)]
        for label, line in grid.items()
    ]
    page.set_table("Attention", "head size", lines)
    rows = [row for line in grid.values() for cell in line for row in cell]
    page.set_sentence(
        *EARLY_DECODING, long=cases["decode_early_in_32768"]["us"], short=cases["decode_early_in_512"]["us"]
    )
    page.set_sentence(*SWEEP_MACHINE, gpu=card(report), tune=report["tune"])
    page.set_sentence(
        *SWEEP_MEANS,
        speedup=statistics.geometric_mean(map(speedup, rows)),
        error=max(abs(row["error_ratio"] - 1) for row in rows),
        longest=speedup(cases["forward_128_128k_causal_bf16"]),
    )


def program_line(name: str, report: Record) -> list[str]:
    row = report["cases"][name]
    peer, its_us, gain = list(peer_cells(row).values())[1:] if row["peers_us"] else ("", "", "")
    peer += " (of those timed)" * bool(peer and row["peers_left_out"])
    target = (
        f"{row['target']:g}x" + ", **missed**" * bool(peer and speedup(row) < row["target"])
        if row["target"]
        else ""
    )
    return [
        f"`{name}`",
        whole(row["us"]),
        peer,
        its_us,
        gain,
        target,
        f"{copy_share(row, report):.0%}",
        f"{row['prepare_s']:.1f}",
    ]


def comparison_line(name: str, comparison: Record) -> list[str]:
    limit = f"{comparison['most']:g}x" + ", **missed**" * (comparison["ratio"] > comparison["most"])
    return [f"`{name}`", f"`{comparison['baseline']}`", times(comparison["ratio"]), limit]


def write_programs(topic: str, page: Page, report: Record) -> None:
    """A topic has a part of the page to itself, which names its card."""
    names, summary = report["topics"][topic], report["summary"][topic]
    mean = (
        f" The geometric mean is **{times(summary['speedup'])}** the best peer." if summary["count"] else ""
    )
    options = f"--tune {report['tune']} --jobs {report['jobs']}"
    parts = [
        f"On an {card(report)} with PyTorch {release(report)} and `{options}`.{mean}\n",
        new_table(PROGRAM_COLUMNS, [program_line(name, report) for name in names]),
    ]
    if compared := [
        comparison_line(name, each) for name, each in report["comparisons"].items() if name in names
    ]:
        parts.append(new_table(COMPARISON_COLUMNS, compared))
    page.set_subsection(PROGRAMS, f"Topic `{topic}`", "\n".join(parts))


Writer = Callable[[Page, Record], None]
OF_THE_PAGES_CARD: dict[str, Writer] = {
    "memory": write_memory_bound,
    "products": write_products,
    "attentions": functools.partial(write_workloads, "Attention"),
    "gradients": write_gradients,
    "rows": write_row_lengths,
}
OF_ANY_CARD: dict[str, Writer] = {
    "forward": write_forward,
    "convolutions": write_convolutions,
    **{f"shapes{suffix}": write_shapes for suffix in SHAPE_SUFFIXES},
}


def write_cases(page: Page, report: Record) -> None:
    writers = OF_THE_PAGES_CARD | OF_ANY_CARD
    for topic, names in report["topics"].items():
        left_out = [label for name in names for label in report["cases"][name]["peers_left_out"]]
        if topic in OF_THE_PAGES_CARD and (report["tune"] != "quick" or "compile" in left_out):
            raise PageError(f"the page has `{topic}` with `quick` tuning, and beside `torch.compile`")
        writers.get(topic, functools.partial(write_programs, topic))(page, report)


OF_MAKE_BENCH = ("bench.json", "models.json")
WRITERS: dict[str, Writer] = {
    "bench.json": write_cases,
    "models.json": write_models,
    "latency.json": write_latencies,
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
    """Takes only whole topics in which all passed, on the card of the page, so that no table mixes runs."""
    try:
        report = json.loads(path.read_text(), object_hook=refuse_failure)
        is_tied = path.name == "models.json" or OF_THE_PAGES_CARD.keys() & report.get("topics", {})
        if is_tied and not any_card:
            refuse_other_card(page, report)
        WRITERS[path.name](page, report)
    except KeyError as error:
        raise PageError(f"{path}: it lacks {error}, so it is not of a whole run on a GPU") from None
    except (OSError, ValueError, PageError) as error:
        raise PageError(f"{path}: {error}") from None
