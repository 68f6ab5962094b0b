"""Acceptance tests of the command.

    accept.py [SUITE] [options] [-- COMMAND...]
    accept.py workloads -- build/tcc --tune off
    accept.py workloads --tiny -- build/tcc-sim --tune off

workloads  runs each workload with --check, at reduced and at odd sizes
skeletons  runs programs.py with --check, under some schedules or, with --every-schedule, under all
products   does the same with --count random contractions and convolutions
bundles    does the same with --count random products of few rows, with what may join them
attention  does the same with attentions.py and --count random ones, and checks plans
gradients  does the same with --count random derivatives, and as many of random products; and checks the
           backward pass of each workload and bench/gradients, at the sizes of `workloads`
deferred   runs large products with --check, under each schedule that finishes a tile under the next
templates  runs with --check the cheapest of those programs that has each template, and sees that it ran
emit       compiles each workload to a cubin for each architecture; needs no GPU
files      sends arrays saved by NumPy and by safetensors through the command, and loads what it writes
all        the default

The command is build/tcc unless one is given, and runs with `--device cuda` unless it names a device.
build/tcc-batch starts CUDA, and any wrapper such as compute-sanitizer, once for many programs.
"""

import argparse
import fnmatch
import functools
import importlib.util
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.kernels.attentions import ATTENTIONS, NEAR_MISSES
from tests.kernels.backward_passes import float_inputs, with_gradients
from tests.kernels.programs import DEFERRED, PROGRAMS
from tests.kernels.templates import cheapest_examples, skeletons, template
from tests.random.attentions import random_attention
from tests.random.contractions import random_contraction
from tests.random.gradients import LARGE, SMALL, RandomGradient
from tests.random.multi_output import random_bundle
from tests.runner import batch
from tests.runner.suites import Run, Skipped, Suite, clipped, jobs_of

TOP = Path(__file__).resolve().parents[2]
WORKLOADS = sorted((TOP / "bench" / "workloads").glob("*.tx"))
GRADIENTS = sorted((TOP / "bench" / "gradients").glob("*.tx"))
ARCHITECTURES = (75, 80, 89, 90, 100, 120)

# Reduced sizes keep the alignment and, where the reference allows, the row lengths of the real ones, so they
# take the same paths. Odd ones keep only the divisibility that a program needs. Tiny ones suit the simulator.
SIZES = {  # name: (reduced, odd, tiny)
    "adamw": ("N=1048576", "N=1000003", "N=1031"),
    "add_rms_norm": ("M=512", "M=301 N=4097", "M=5 N=264"),
    "attention": ("B=2 H=2 S=256", "B=1 H=3 S=131 D=67", "B=1 H=2 S=9 D=8"),
    "attention_causal": ("B=2 H=2 S=256", "B=3 H=1 S=257 D=33", "B=2 H=1 S=11 D=8"),
    "attention_decode": ("B=2 H=8 G=2 S=2048", "B=3 H=9 G=3 S=1031 D=65", "B=1 H=4 G=2 S=37 D=8"),
    "attention_window": (
        "B=1 H=4 G=2 S=384 W=128",
        "B=1 H=9 G=3 S=199 D=35 W=61",
        "B=1 H=2 G=1 S=13 D=8 W=5",
    ),
    "bias_gelu": ("M=512", "M=301 N=4097", "M=5 N=136"),
    "black_scholes": ("N=1048576", "N=1000003", "N=1031"),
    "column_stats": ("M=4096", "M=4099 N=1021", "M=131 N=36"),
    "conv": ("B=2 H=14 W=14", "B=3 H=13 W=11 C=19 O=37", "B=1 H=5 W=4 C=3 O=5"),
    "cosine": ("N=4194304", "N=4000037", "N=5003"),
    "cross_entropy": ("M=128 V=32768", "M=67 V=50257", "M=3 V=1031"),
    "cumsum": ("M=128", "M=67 N=32771", "M=3 N=1100"),
    "gemv_int4": ("N=512", "N=301 K=1408", "N=5 K=256"),
    "heat": ("H=1024 W=2048", "H=1021 W=1531", "H=19 W=36"),
    "layer_norm": ("M=4096", "M=2053 N=771", "M=9 N=72"),
    "linear_gelu": ("M=256 N=512", "M=131 N=259 K=193", "M=9 N=16 K=24"),
    "lm_head": ("M=128 V=2048", "M=67 V=1031 K=193", "M=5 V=37 K=16"),
    "matmul": ("M=512 N=512 K=512", "M=257 N=131 K=389", "M=9 N=16 K=24"),
    "matmul_f32": ("M=512 N=512 K=512", "M=131 N=389 K=257", "M=17 N=9 K=13"),
    "matmul_fp8": ("M=256 N=256 K=512", "M=257 N=131 K=389", "M=9 N=8 K=32"),
    "matmul_int8": ("M=256 N=256 K=512", "M=389 N=257 K=131", "M=9 N=8 K=32"),
    "mlp": ("B=512 N=256", "B=259 N=131", "B=24 N=16"),
    "nbody": ("N=2048", "N=1031", "N=37"),
    "nearest": ("N=4096 K=256", "N=2053 K=131 D=17", "N=37 K=11 D=4"),
    "rope": ("B=2 T=256 H=8", "B=3 T=131 H=5 D=66", "B=2 T=5 H=3 D=16"),
    "skinny": ("N=256", "M=7 N=131 K=4099", "M=3 N=9 K=136"),
    "softmax": ("M=512", "M=301 N=4097", "M=5 N=264"),
    "softmax_long": ("M=32", "M=19 N=131075", "M=2 N=9001"),
    "swiglu": ("M=256 N=256 K=512", "M=131 N=259 K=193", "M=9 N=8 K=24"),
    "transpose_add": ("N=2048", "N=1531", "N=67"),
}


def need(*packages):
    for package in packages:
        if not importlib.util.find_spec(package):
            raise Skipped(f"{package} is not installed")


def definitions(sizes):
    return [word for size in sizes.split() for word in ("-D", size)]


def check_workload(path, sizes, tcc, folder, *more):
    return tcc(path, *definitions(sizes), "--check", "--seed", "1", *more)


def check_attention_plan(text, sizes, launches, tcc, folder):
    """Only an attention kernel may have anything to do with pairs of queries and keys."""
    plan = tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan")
    kernels = re.findall(r"^kernel (\S+): (\w+) ", plan, re.MULTILINE)
    assert [kind for name, kind in kernels if name not in ("packed", "unmasked")] == ["attention"], plan
    assert len(kernels) <= launches, plan


def check_schedule(schedule, text, sizes, tcc, folder):
    """Two steps, since a kernel must leave its counters as it found them."""
    check_workload(write_program(folder, text), sizes, tcc, folder, "--schedule", schedule, "--steps", 2)


def check_every_schedule(text, sizes, tcc, folder):
    """The first is checked against the reference, and the others against the first."""
    more = ("--tune", "off", "--schedules", "--json")
    report = json.loads(check_workload(write_program(folder, text), sizes, tcc, folder, *more))
    trials = [trial for kernel in report["kernels"] for trial in kernel["trials"]]
    wrong = [trial for trial in trials if trial["verdict"] != "timed"]
    launches = sum(kernel["bytes"] > 0 for kernel in report["kernels"])
    assert (trials or not launches) and not wrong, wrong


def check_offered(schedules, plan, tcc, folder):
    if plan["arch"] != "sm_90":
        raise Skipped("only sm_90 defers tiles")
    assert schedules, plan


def check_template(name, example, tcc, folder):
    path, more = write_program(folder, example.text), ("--schedule", example.schedule, "--steps", 2, "--json")
    said = check_workload(path, example.sizes, tcc, folder, *more)
    # compute-sanitizer may write to standard output too.
    kernels = json.loads(said[said.index("{") : said.rindex("}") + 1])["kernels"]
    assert name in [template(kernel, kernel["schedule"]) for kernel in kernels], kernels


def check_skeletons_have_examples(examples, tcc, folder):
    found = {name.partition(",")[0] for name in examples}
    assert found == skeletons(), f"only {sorted(found)} have a program"


def check_backward(check, text, sizes, tcc, folder):
    """A forward run tells the shapes of the outputs."""
    report = json.loads(tcc(write_program(folder, text), *definitions(sizes), "--tune", "off", "--json"))
    outputs = [(output["name"], output["type"], output["shape"]) for output in report["outputs"]]
    check(with_gradients(text, outputs), sizes, tcc, folder)


def check_text(text, sizes, tcc, folder):
    check_workload(write_program(folder, text), sizes, tcc, folder)


def check_training(path, sizes, tcc, folder):
    """Weights of zero have hardly a gradient, and with second moments of zero a step is only its sign."""
    need("numpy")
    import numpy as np

    width, random = int(re.search(r"N=(\d+)", sizes)[1]), np.random.default_rng(4)
    states = {}
    for layer in "1234":
        for name, shape in ((f"w{layer}", (width, width)), (f"b{layer}", (width,))):
            states |= {name: random.normal(0, width**-0.5, shape), f"v_{name}": np.full(shape, 1e-8)}
    np.savez(folder / "states.npz", **states)
    check_workload(path, sizes, tcc, folder, "-i", folder / "states.npz", "--steps", 2)


def check_cubin(path, architecture, tcc, folder):
    tcc(path, "--emit", "cubin", "--arch", f"sm_{architecture}", "-o", folder / "out.cubin")
    assert (folder / "out.cubin").read_bytes().startswith(b"\x7fELF"), "the cubin is not an ELF file"


def write_program(folder, text):
    (folder / "program.tx").write_text(text)
    return folder / "program.tx"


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


def sized(paths, options):
    for path in paths:
        for kind, sizes in zip(("reduced", "odd", "tiny"), SIZES[path.stem], strict=True):
            if (kind == "tiny") == options.tiny:
                yield f"{path.stem}/{kind}", path, sizes


def workload_tests(options):
    for label, path, sizes in sized(WORKLOADS, options):
        yield label, functools.partial(check_workload, path, sizes)


def schedule_checks(label, options):
    if options.every_schedule:
        yield label, check_every_schedule
    for schedule in [] if options.every_schedule else options.schedules:
        yield f"{label}/{schedule}", functools.partial(check_schedule, schedule)


def schedule_tests(label, text, sizes, options):
    for name, check in schedule_checks(label, options):
        yield name, functools.partial(check, text, sizes)


def skeleton_tests(options):
    for name, (text, all_sizes) in PROGRAMS.items():
        for sizes in all_sizes:
            yield from schedule_tests(f"{name}/{sizes.replace(' ', ',')}", text, sizes, options)


def product_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"product/seed{seed}", random_contraction(seed), "", options)


def bundle_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"bundle/seed{seed}", *random_bundle(seed), options)


def attention_tests(options):
    for name, (launches, text, all_sizes) in ATTENTIONS.items():
        for sizes in all_sizes:
            label = f"{name}/{sizes.replace(' ', ',') or 'default'}"
            yield f"{label}/plan", functools.partial(check_attention_plan, text, sizes, launches)
            yield from schedule_tests(label, text, sizes, options)
    for name, (text, all_sizes) in NEAR_MISSES.items():
        for sizes in all_sizes:
            yield from schedule_tests(name, text, sizes, options)
    for seed in range(options.count):
        yield from schedule_tests(f"attention/seed{seed}", random_attention(seed), "", options)


def gradient_tests(options):
    for label, path, sizes in sized(GRADIENTS, options):
        check = check_training if path.stem == "mlp" else check_workload
        yield f"bench/{label}", functools.partial(check, path, sizes)
    for label, path, sizes in sized(WORKLOADS, options):
        if float_inputs(text := path.read_text()):
            yield f"backward/{label}", functools.partial(check_backward, check_text, text, sizes)
    for seed in range(options.count):
        case = RandomGradient(seed, LARGE if seed % 2 else SMALL)
        yield from schedule_tests(f"gradient/seed{seed}", case.program(" + 0.1"), case.sizes(), options)
    products = (
        (seed, text) for seed in itertools.count() if "x" in float_inputs(text := random_contraction(seed))
    )
    for seed, text in itertools.islice(products, options.count):
        if "f8e" in text:  # Hopper's coarse sums of these fall on either side of a kink
            text = text.replace("relu(", "softplus(")
        for label, check in schedule_checks(f"product_gradient/seed{seed}", options):
            yield label, functools.partial(check_backward, check, text, "")


@functools.cache
def plan_for(command, variables, text, sizes):
    with tempfile.TemporaryDirectory() as folder:
        path = write_program(Path(folder), text)
        return json.loads(
            call(command, variables, 120, path, *definitions(sizes), "--emit", "plan", "--json")
        )


def planner(options):
    """The command without its wrapper, which has nothing to watch."""
    words = itertools.dropwhile(lambda word: not Path(word).name.startswith("tcc"), options.command)
    return functools.partial(plan_for, tuple(words), tuple(options.set))


def deferred_programs(options):
    return [(name, text, tiny if options.tiny else sizes) for name, (text, sizes, tiny) in DEFERRED.items()]


def deferred_tests(options):
    for name, text, sizes in deferred_programs(options):
        plan = planner(options)(text, sizes)
        products = [kernel for kernel in plan["kernels"] if kernel["kind"] == "matmul"]
        schedules = [
            k for one in products for k, schedule in enumerate(one["schedules"]) if "deferred" in schedule
        ]
        yield f"deferred/{name}/plan", functools.partial(check_offered, schedules, plan)
        for rank, schedule in enumerate(schedules):
            yield f"deferred/{name}/{rank}", functools.partial(check_schedule, schedule, text, sizes)


def template_tests(options):
    tables = PROGRAMS | {name: entry[1:] for name, entry in ATTENTIONS.items()}
    programs = [(name, text, sizes) for name, (text, all_sizes) in tables.items() for sizes in all_sizes]
    examples = cheapest_examples(programs + deferred_programs(options), planner(options))
    yield "template/every_skeleton", functools.partial(check_skeletons_have_examples, examples)
    for name, example in sorted(examples.items(), key=lambda item: item[1], reverse=True):
        yield f"template/{name}/{example.label}", functools.partial(check_template, name, example)


def emit_tests(options):
    for path in WORKLOADS:
        for architecture in ARCHITECTURES:
            yield f"{path.stem}/sm_{architecture}", functools.partial(check_cubin, path, architecture)


def file_tests(options):
    for layout in ("plain", "fortran", "float64", "big_endian"):
        yield f"npy/{layout}", functools.partial(check_npy, layout)
    for kind in ("npz", "compressed", "safetensors"):
        yield f"archive/{kind}", functools.partial(check_archive, kind)
    yield "safetensors/shards", check_shards
    yield "safetensors/bf16", check_bf16


SUITES = {
    "workloads": workload_tests,
    "skeletons": skeleton_tests,
    "products": product_tests,
    "bundles": bundle_tests,
    "attention": attention_tests,
    "gradients": gradient_tests,
    "deferred": deferred_tests,
    "templates": template_tests,
    "emit": emit_tests,
    "files": file_tests,
}


def call(command, variables, timeout, *arguments):
    """Standard output. A failure tells all that it takes to repeat the call."""
    words, environment = [*command, *map(str, arguments)], dict(each.split("=", 1) for each in variables)
    try:
        done = batch.run(words, os.environ | environment, timeout)
        if done.returncode == 0:
            return done.stdout
        outcome, said = f"status {done.returncode}", [done.stdout, done.stderr]
    except subprocess.TimeoutExpired:
        outcome, said = f"no end after {timeout:g} s", []
    texts = [Path(word).read_text() for word in words if word.endswith("/program.tx")]
    lines = [f"{outcome} from {shlex.join([*variables, *words])}", *map(clipped, texts + said)]
    raise AssertionError("\n".join(lines))


def run_test(test, options):
    with tempfile.TemporaryDirectory() as folder:
        test(functools.partial(call, options.command, options.set, options.timeout), Path(folder))


def is_chosen(name, patterns):
    parts = (name, *name.split("/"))
    return not patterns or any(fnmatch.fnmatch(part, pattern) for part in parts for pattern in patterns)


def parse_options(words):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suite", nargs="?", choices=[*SUITES, "all"], default="all")
    add("command", nargs="*", help="after `--` if it has options")
    add("--tiny", action="store_true", help="sizes for the simulator")
    add("--schedules", type=lambda text: text.split(","), default=["0", "7", "29"], metavar="K,K")
    add("--count", type=int, default=20)
    add("--every-schedule", action="store_true")
    add(
        "--only",
        action="append",
        metavar="PATTERN",
        help="such as 'softmax*', odd or rope/sm_75; may be repeated",
    )
    add("--stride", type=int, default=1, metavar="N", help="only every Nth test")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="in the command's environment")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each test")
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:end])
    built = Path(os.environ.get("TX_BUILD", TOP / "build")) / "tcc"
    command = [*options.command, *words[end + 1 :]] or [str(built)]
    if not any(word.startswith("--device") for word in command):
        command += ["--device", "cuda"]
    options.command = command
    return options


def jobs(name, options):
    tests = [test for test in SUITES[name](options) if is_chosen(test[0], options.only)][:: options.stride]
    yield from jobs_of(
        [(label, functools.partial(run_test, test, options)) for label, test in tests], options.command
    )


def main():
    options, run = parse_options(sys.argv[1:]), Run(verbose=True)
    run.run(
        [Suite(name, jobs(name, options)) for name in SUITES if options.suite in (name, "all")], options.jobs
    )
    return run.conclude()


if __name__ == "__main__":
    sys.exit(main())
