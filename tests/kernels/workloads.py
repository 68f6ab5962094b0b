"""The benchmark's workloads, at sizes that the reference can follow."""

import functools

from tests.kernels.checks import check_file
from tests.paths import TOP

WORKLOADS = sorted((TOP / "bench" / "workloads").glob("*.tx"))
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


def sized(paths, options):
    for path in paths:
        for kind, sizes in zip(("reduced", "odd", "tiny"), SIZES[path.stem], strict=True):
            if (kind == "tiny") == options.tiny:
                yield f"{path.stem}/{kind}", path, sizes


def workload_tests(options):
    for label, path, sizes in sized(WORKLOADS, options):
        yield label, functools.partial(check_file, path, sizes)


def check_cubin(path, architecture, tcc, folder):
    tcc(path, "--emit", "cubin", "--arch", f"sm_{architecture}", "-o", folder / "out.cubin")
    assert (folder / "out.cubin").read_bytes().startswith(b"\x7fELF"), "the cubin is not an ELF file"


def emit_tests(options):
    for path in WORKLOADS:
        for architecture in ARCHITECTURES:
            yield f"{path.stem}/sm_{architecture}", functools.partial(check_cubin, path, architecture)
