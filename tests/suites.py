"""Every suite. Jobs start in this order: the longest first, so that short ones fill the cores at the end."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.runner import kinds
from tests.runner.kinds import cases, kernels, memcheck, racecheck


@dataclass(frozen=True)
class Row:
    """`usual` has the arguments for its kind. So have `sampled` and `long`, where --sample or --long changes
    them. None leaves the suite out."""

    name: str
    kind: Callable
    usual: str | None = ""
    sampled: str | None = ...
    long: str | None = ...

    def arguments(self, form):
        return self.usual if getattr(self, form) is ... else getattr(self, form)


PACKAGE = "tests/system/package/run"
ON_THE_CPU, SIMULATED = "-- tcc --device cpu", "-- tests/conformance/simulate"
MMA, SM80, SM86 = "--set TX_TENSOR_CORES=mma", "--set TX_SIM_ARCH=80", "--set TX_SIM_ARCH=86"
MODELS = "llama int4 gpt2 resnet18"
BACKWARD = "attention-backward"
EPILOGUES = "epilogues --set TX_THRESHOLD_DIVISOR=64"
IRREGULAR = "irregular-attention --set TX_THRESHOLD_DIVISOR=4096"
SCATTERS = "scatters --set TX_THRESHOLD_DIVISOR=4096"
LOOPS = "loops --set TX_THRESHOLD_DIVISOR=64"
CONVOLUTIONS = "convolutions --set TX_THRESHOLD_DIVISOR=64"
SAVINGS = "savings --set TX_THRESHOLD_DIVISOR=4096"
EXPERTS = "experts --set TX_THRESHOLD_DIVISOR=64"
QUANTISED = "quantised --set TX_THRESHOLD_DIVISOR=64"

# On the CPU and on the simulated GPU, so `kernels` runs tcc-sim.
HOST = [
    Row("package", kinds.script, PACKAGE, sampled=f"env SAMPLE=yes {PACKAGE}"),
    Row("threads", kinds.script, "tests/unit/faults/threads"),
    Row("random", kinds.random_programs, "--count 60", sampled="--count 30"),
    Row("marks", kinds.marked_programs, "26", sampled="3"),
    Row("python", kinds.other_pytests),
    Row("command", kinds.command_pytests),
    Row("unit", kinds.criterion),
    Row("cases-large-sim", cases, f"large {SIMULATED}"),
    Row("cases-large-cpu", cases, f"large {ON_THE_CPU}"),
    Row("overlapped-epilogue", kernels, "overlapped-epilogue --tiny"),
    Row(
        "gradients",
        kernels,
        "gradients --tiny --schedules 0 --count 10 -- --tune off",
        sampled="gradients --tiny --schedules 0 --count 3 -- --tune off",
    ),
    Row("templates", kernels, "templates --schedules 0,7", sampled="templates --schedules 7"),
    Row("templates-sm80", kernels, f"templates {SM80} --schedules 0 --only 'matmul_*'", sampled=None),
    Row(
        "attention",
        kernels,
        "attention --schedules 0 --count 10",
        sampled="attention --schedules 0 --count 10 --stride 3",
    ),
    Row(
        "attention-sm86",
        kernels,
        f"attention {SM86} --schedules 1 --count 10",
        sampled=f"attention {SM86} --schedules 1 --count 10 --only 'seed*'",
    ),
    Row(
        "attention-backward",
        kernels,
        f"{BACKWARD} --schedules 0 --count 10",
        sampled=f"{BACKWARD} --schedules 0 --count 6 --stride 8",
    ),
    Row(
        "attention-backward-sm86",
        kernels,
        f"{BACKWARD} {SM86} --schedules 1 --count 10",
        sampled=f"{BACKWARD} {SM86} --schedules 1 --count 6 --only 'seed*'",
    ),
    Row(
        "attention-f32-sm80",
        kernels,
        f"{BACKWARD} {SM80} --schedules 12 --count 0 --only '*f32*'",
        sampled=None,
    ),
    Row(
        "irregular-attention",
        kernels,
        f"{IRREGULAR} --schedules 0 --count 1 --only plan --only 'N=1403*' --only 'packed/b*' --only seed0",
        sampled=f"{IRREGULAR} --schedules 0 --count 0 --only plan --only 'N=1403*'",
    ),
    Row(
        "irregular-attention-sm86",
        kernels,
        f"{IRREGULAR} {SM86} --schedules 1 --count 0 --only heads_first --only stale_sinks",
        sampled=None,
    ),
    Row(
        "cache-attention",
        kernels,
        "cache-attention --schedules 0 --count 10 --set TX_SIM_MULTIPROCESSORS=12",
        sampled="cache-attention --schedules 0 --count 4 --stride 3",
    ),
    Row(
        "cache-attention-sm86",
        kernels,
        f"cache-attention {SM86} --schedules 0 --count 10 --stride 3",
        sampled=None,
    ),
    Row("epilogues", kernels, f"{EPILOGUES} --schedules 0,7", sampled=f"{EPILOGUES} --schedules 0 --count 6"),
    Row("epilogues-sm86", kernels, f"{EPILOGUES} {SM86} --schedules 1 --count 6", sampled=None),
    Row("products", kernels, "products --schedules 1"),
    Row("convolutions", kernels, f"{CONVOLUTIONS} --schedules 0 --count 20"),
    Row(
        "savings",
        kernels,
        f"{SAVINGS} --schedules 0 --count 16",
        sampled=f"{SAVINGS} --schedules 0 --count 8",
    ),
    Row("multi-output", kernels, "multi-output --schedules 0"),
    Row("batches", kernels, "batches --schedules 0"),
    Row("scatters", kernels, f"{SCATTERS} --schedules 0"),
    Row("ranges", kernels, "ranges --schedules 0 --count 4"),
    Row("loops", kernels, f"{LOOPS} --schedules 0 --count 40", sampled=f"{LOOPS} --schedules 0 --count 16"),
    Row("sorts", kernels, "sorts --schedules 0 --count 12"),
    Row(
        "experts",
        kernels,
        f"{EXPERTS} --schedules 0 --count 6",
        sampled=f"{EXPERTS} --schedules 0 --count 6 --stride 2",
    ),
    Row(
        "quantised",
        kernels,
        f"{QUANTISED} --schedules 0,3 --count 24",
        sampled=f"{QUANTISED} --schedules 0 --count 9",
    ),
    Row("experts-sm80", kernels, f"{EXPERTS} {SM80} --schedules 1 --count 0 --only 'grouped*'", sampled=None),
    Row("workloads", kernels, "workloads --tiny -- --tune off"),
    Row("files", kernels, "files -- --tune off"),
    Row("emit", kinds.real_nvrtc, "emit", sampled="emit --only sm_75 --only sm_120"),
    Row("cases-sim", kinds.some_cases, f"1 cases {SIMULATED}", sampled=f"2 cases {SIMULATED}"),
    Row("cases-mesh", kinds.mesh_cases, "1 2 4", sampled="4"),
    Row("cases-cpu", cases, f"cases {ON_THE_CPU}"),
    Row("examples", kinds.examples),
]

# Under AddressSanitizer and UBSan. Each of the large cases would take a minute there.
SANITIZED = [
    Row("seeds", kinds.fuzz_seeds),
    *(row for row in HOST if row.name in ("command", "unit", "cases-sim", "cases-cpu")),
]


def watched(name, usual, long=...):
    """Under both tools of compute-sanitizer."""
    return [
        Row(f"racecheck-{name}", racecheck, usual, long=long),
        Row(f"memcheck-{name}", memcheck, usual, long=long),
    ]


VARIANTS_MMA = f"variants {MMA} --only 'matmul*' --only 'attention*'"
# It takes a large program to have a last wave on a whole card, and compute-sanitizer takes minutes over one.
SMALL_CARD = "--tiny --set TX_MULTIPROCESSORS=4"

# On a GPU, so `kernels` runs tcc-batch. The first two have the card to themselves.
GPU = [
    Row("alone", kinds.lone_programs),
    Row("alone-pytest", kinds.timing_pytests),
    Row("models", kinds.full_size_models, f"{MODELS} -- --tune off", long=f"{MODELS} -- --tune quick"),
    Row("pytest", kinds.gpu_pytests, "-n 2"),
    Row("programs", kinds.sharing_programs),
    Row("cases", cases, "cases large"),
    Row(
        "overlapped-epilogue", kernels, "overlapped-epilogue --only plan --only 0", long="overlapped-epilogue"
    ),
    *watched("overlapped-epilogue", None, long="overlapped-epilogue"),
    *watched("variants", f"variants {SMALL_CARD}"),
    *watched("variants-mma", f"{VARIANTS_MMA} {SMALL_CARD}"),
    *watched(
        "attention", "attention --schedules 0 --count 0 --only 0 --stride 2", long="attention --schedules 0"
    ),
    *watched(
        BACKWARD, f"{BACKWARD} --schedules 0 --count 0 --only 0 --stride 6", long=f"{BACKWARD} --schedules 0"
    ),
    *watched(
        "irregular-attention",
        f"{IRREGULAR} --schedules 0 --count 0 --only 0 --stride 3",
        long=f"{IRREGULAR} --schedules 0",
    ),
    *watched("templates", "templates --schedules 0"),
    *watched("experts", f"{EXPERTS} --schedules 0 --count 0", long=f"{EXPERTS} --count 40"),
    *watched(
        "quantised",
        f"{QUANTISED} --schedules 0 --count 0 --only experts/0",
        long=f"{QUANTISED} --schedules 0 --count 30",
    ),
    *watched("loops", f"{LOOPS} --schedules 0 --count 6", long=f"{LOOPS} --schedules 0 --count 60"),
    *watched("products-mma", None, long=f"products {MMA} --schedules 0 --count 40"),
    Row("random", kinds.random_shards, "400", long="3000"),
    Row("workloads", kernels, "workloads"),
    Row("variants", kernels, "variants"),
    Row("variants-mma", kernels, VARIANTS_MMA),
    Row(
        "gradients",
        kernels,
        "gradients --count 20 --schedules 0,7 -- --tune off",
        long="gradients --count 100",
    ),
    Row("templates", kernels, "templates", long="templates --every-schedule"),
    Row("attention", kernels, "attention --schedules 0,7", long="attention --every-schedule --count 100"),
    Row("attention-mma", kernels, f"attention {MMA} --schedules 7", long=f"attention {MMA} --every-schedule"),
    Row(BACKWARD, kernels, f"{BACKWARD} --schedules 0", long=f"{BACKWARD} --every-schedule --count 100"),
    Row(
        f"{BACKWARD}-mma",
        kernels,
        f"{BACKWARD} {MMA} --schedules 1 --only 1 --stride 2",
        long=f"{BACKWARD} {MMA} --every-schedule",
    ),
    Row(
        "irregular-attention",
        kernels,
        f"{IRREGULAR} --schedules 0 --count 6",
        long=f"{IRREGULAR} --every-schedule --count 100",
    ),
    Row("irregular-attention-mma", kernels, None, long=f"{IRREGULAR} {MMA} --every-schedule"),
    Row(
        "cache-attention",
        kernels,
        "cache-attention --schedules 0 --count 0 --only 0 --stride 4",
        long="cache-attention --every-schedule --count 100",
    ),
    Row("cache-attention-mma", kernels, None, long=f"cache-attention {MMA} --every-schedule"),
    Row(
        "epilogues",
        kernels,
        f"{EPILOGUES} --schedules 0 --count 0 --only 0 --stride 2",
        long=f"{EPILOGUES} --every-schedule --count 100",
    ),
    Row("products", kernels, "products --count 60", long="products --every-schedule --count 200"),
    Row(
        "products-mma",
        kernels,
        f"products {MMA} --count 60 --schedules 0,7",
        long=f"products {MMA} --count 100",
    ),
    Row(
        "convolutions",
        kernels,
        f"{CONVOLUTIONS} --schedules 0 --count 32",
        long=f"{CONVOLUTIONS} --schedules 0,7,29 --count 200",
    ),
    Row("savings", kernels, f"{SAVINGS} --schedules 0 --count 24", long=f"{SAVINGS} --count 200"),
    Row("multi-output", kernels, "multi-output --count 40", long="multi-output --count 200"),
    Row("batches", kernels, "batches --count 40", long="batches --count 200"),
    Row("scatters", kernels, f"{SCATTERS} --count 40", long=f"{SCATTERS} --count 200"),
    Row(
        "ranges", kernels, "ranges --schedules 0,3 --count 15", long="ranges --schedules 0,1,3,9 --count 200"
    ),
    Row("loops", kernels, f"{LOOPS} --schedules 0 --count 30", long=f"{LOOPS} --schedules 0,1,3 --count 300"),
    Row("sorts", kernels, "sorts --schedules 0,2 --count 40", long="sorts --every-schedule --count 200"),
    Row("experts", kernels, f"{EXPERTS} --schedules 0,3", long=f"{EXPERTS} --every-schedule --count 200"),
    Row(
        "quantised",
        kernels,
        f"{QUANTISED} --schedules 0 --count 12",
        long=f"{QUANTISED} --every-schedule --count 200",
    ),
    Row(
        "experts-mma",
        kernels,
        f"{EXPERTS} {MMA} --schedules 0 --count 0",
        long=f"{EXPERTS} {MMA} --count 100",
    ),
    Row("files", kernels, "files"),
    Row("ranks", kinds.ranks_pytests, "-n 4"),
    Row("cases-mesh", kinds.mesh_cases, "2 4"),
    Row("marks", kinds.marked_programs, "4", long="130"),
]

# It downloads weights, so it runs only when it is named.
PUBLISHED = Row("published", kinds.published_models)

SUITES = [
    PUBLISHED,
    *HOST,
    *(replace(row, name=f"sanitized/{row.name}") for row in SANITIZED),
    *(replace(row, name=f"gpu/{row.name}") for row in GPU),
]
