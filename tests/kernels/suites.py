"""Checks generated kernels against the reference evaluator, through any build of the command.

    python3 -m tests.kernels SUITE [options] [-- COMMAND...]
    python3 -m tests.kernels workloads --tiny -- build/tcc-sim --tune off

workloads            each benchmark workload, at reduced and at odd sizes
templates            programs.py, which takes every path through the kernel templates
products             --count random contractions and convolutions, and products whose operands are converted
convolutions         --count random ones with groups, transposed or with their gradients; with
                     --set TX_THRESHOLD_DIVISOR=64, small ones are planned as large ones are
savings              --count random sums of several factors or products, and masked or symmetric products,
                     and some of their gradients; with --set TX_THRESHOLD_DIVISOR=4096, most save work
multi-output         --count random products of few rows, with what may be fused before and after them
batches              --count random steps over many tensors, whose like kernels share a launch
scatters             --count random `+=` of rows; with --set TX_THRESHOLD_DIVISOR=4096, most of them sort
ranges               --count random reductions and updates with bounds, beside their spellings with `where`
loops                --count random loops and scans, beside their unrolled twins or under a memory limit; with
                     --set TX_THRESHOLD_DIVISOR=64, short affine scans run in parallel
sorts                --count random sorts and selections; TX_THRESHOLD_DIVISOR=64 takes short rows for long
epilogues            layers.py, whose plans are checked too, and --count random products with RoPE or updates
experts              experts.py, and --count random products whose operands data chooses; with
                     --set TX_THRESHOLD_DIVISOR=64, most of them group their rows
quantised            quantised.py, and --count random products of quantised operands; with
                     --set TX_THRESHOLD_DIVISOR=64, experts group their rows
attention            attentions.py, whose plans are checked too, and --count random attentions
attention-backward   the gradients of those
irregular-attention  those whose masks or keys are chosen by data; with --set TX_THRESHOLD_DIVISOR=4096
cache-attention      those with large heads, values that lie in their keys, or a cache of 8 bits
gradients            the benchmarks' backward passes, and those of --count random programs and products
overlapped-epilogue  large products, under each schedule that overlaps an epilogue with the next tile
variants             the cheapest program that reaches each variant of each template
emit                 compiles each workload to a cubin for each architecture; needs no GPU
files                arrays that NumPy and safetensors save, through the command and back

The command is build/tcc unless one is given, and runs with `--device cuda` unless it names a device.
build/tcc-batch starts CUDA, and any wrapper such as compute-sanitizer, once for many programs.
"""

import functools

from tests.kernels import files, gradients, schedules, serving, variants, workloads
from tests.kernels.command import run_test
from tests.paths import BUILD
from tests.runner import arguments
from tests.runner.pool import chosen

SUITES = {
    "workloads": workloads.workload_tests,
    "templates": schedules.template_tests,
    "products": schedules.product_tests,
    "convolutions": schedules.convolution_tests,
    "savings": gradients.saving_tests,
    "multi-output": schedules.multi_output_tests,
    "batches": schedules.batch_tests,
    "scatters": schedules.scatter_tests,
    "ranges": schedules.range_tests,
    "loops": schedules.loop_tests,
    "sorts": schedules.sort_tests,
    "epilogues": serving.epilogue_tests,
    "experts": schedules.expert_tests,
    "quantised": schedules.quantised_tests,
    "attention": schedules.attention_tests,
    "attention-backward": schedules.attention_backward_tests,
    "irregular-attention": schedules.irregular_attention_tests,
    "cache-attention": serving.cache_attention_tests,
    "gradients": gradients.gradient_tests,
    "overlapped-epilogue": schedules.overlapped_tests,
    "variants": variants.variant_tests,
    "emit": workloads.emit_tests,
    "files": files.file_tests,
}


def parse_options(words):
    parser = arguments.parser("tests.kernels", __doc__)
    add = parser.add_argument
    add("suite", choices=SUITES, metavar="SUITE")
    add("--tiny", action="store_true", help="sizes for the simulator")
    add("--schedules", type=lambda text: text.split(","), default=["0", "7", "29"], metavar="K,K")
    add("--every-schedule", action="store_true")
    add("--count", type=int, default=20)
    add("--only", action="append", metavar="PATTERN", help="such as 'softmax*' or odd; may be repeated")
    add("--stride", type=int, default=1, metavar="N", help="only every Nth test")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="in the command's environment")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for each test")
    options = arguments.parse(parser, words)
    options.command = options.command or [str(BUILD / "tcc")]
    if not any(word.startswith("--device") for word in options.command):
        options.command += ["--device", "cuda"]
    return options


def kernel_tests(options):
    tests = chosen(SUITES[options.suite](options), options.only)[:: options.stride]
    return [(name, functools.partial(run_test, test, options)) for name, test in tests]
