"""Runs PyTorch's own database of operators, OpInfo, through the back end, forward and backward.

python3 -m tests.system.pytorch.operators [NAME...] prints a line for each operator, and the totals. The
status is 1 if one gave a wrong value or an error.
"""

import argparse
import collections
import random
import re
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import tx
import tx.torch

# Their values are random or not defined.
UNCOMPARABLE = re.compile(
    r"empty|^rand|dropout|rrelu|fractional_max|lowrank|resize|^(bernoulli|cauchy|exponential"
    r"|geometric|log_normal|multinomial|normal|uniform)"
)
# Which of equal values they choose is not specified, so only their first result is compared.
FREE_TO_CHOOSE = ("topk", "sort")
TOLERANCES = {torch.float32: 2e-4, torch.float64: 1e-7, torch.float16: 1e-2, torch.bfloat16: 4e-2}
OPERATORS = {op.full_name: op for op in op_db if not UNCOMPARABLE.search(op.full_name)}


def samples(op, dtype, count):
    """Some from all over the list, which starts with the plainest."""
    supported = op.supported_dtypes("cpu")
    dtype = next((each for each in (dtype, torch.int64, torch.bool) if each in supported), None)
    if dtype is None:
        return []
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    found = list(op.sample_inputs("cpu", dtype, requires_grad=differentiable and dtype.is_floating_point))
    return random.Random(op.full_name).sample(found, min(count, len(found)))


def copied(x):
    return x.detach().clone().requires_grad_(x.requires_grad) if x.requires_grad else x


def results(op, function, sample):
    """The outputs, and then the gradients."""
    arguments, keywords = tree_map_only(torch.Tensor, copied, ((sample.input, *sample.args), sample.kwargs))
    torch.manual_seed(0)
    outputs = tree_leaves(function(*arguments, **keywords))[: 1 if op.name in FREE_TO_CHOOSE else None]
    ends, starts = (
        [x for x in each if isinstance(x, torch.Tensor) and x.requires_grad]
        for each in (outputs, tree_leaves((arguments, keywords)))
    )
    if not ends or not starts:
        return outputs
    torch.manual_seed(0)
    incoming = [torch.randn(y.shape, dtype=y.dtype) for y in ends]
    return [*outputs, *torch.autograd.grad(ends, starts, incoming, allow_unused=True, materialize_grads=True)]


def through(backend, op, sample):
    torch.compiler.reset()
    return results(
        op,
        torch.compile(lambda *a, **k: op.op(*a, **k), backend=backend, dynamic=False, fullgraph=True),
        sample,
    )


def mismatch(found, expected, dtype):
    tolerance = TOLERANCES.get(dtype, 2e-4)
    try:
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def try_sample(op, sample, dtype, options):
    """Gives a verdict and its details. What PyTorch cannot trace, or traces wrongly, is not our fault."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return tx.torch.backend(graph, inputs, options={"explain": True, **options})

    try:
        expected = results(op, op.op, sample)
    except Exception:
        return "untraced", ""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            verdict, details = "wrong", mismatch(through(backend, op, sample), expected, dtype)
        except Exception as error:
            verdict, details = "error", " ".join(repr(error).split())
    if details:
        try:
            is_ours = graphs and not mismatch(through("aot_eager", op, sample), expected, dtype)
        except Exception:
            is_ours = False
        return (verdict, f"{details[:400]} for {sample.summary()[:300]}") if is_ours else ("untraced", "")
    notes = "\n".join(str(each.message) for each in caught if each.category is tx.Note)
    fallen = sorted({f"{name}: {why}" for name, why in re.findall(r"(?m)^  (\S+?)(?: at \S+)?: (.*)", notes)})
    return ("fallback", "; ".join(fallen)) if fallen else ("passed" if graphs else "untraced", "")


def try_operator(name, dtype=torch.float32, count=3, **options):
    """The worst verdict of its samples. It has passed only if all have."""
    op = OPERATORS[name]
    verdicts = dict(try_sample(op, each, dtype, options) for each in samples(op, dtype, count))
    ranking = ("wrong", "error", "fallback", "untraced", "passed")
    return next(((each, verdicts[each]) for each in ranking if each in verdicts), ("untraced", ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*OPERATORS])
    parser.add_argument("--type", default="float32")
    parser.add_argument("--samples", type=int, default=3, help="the most for an operator")
    parser.add_argument(
        "--gpu", action="store_true", help="run the programs on the GPU, or the simulated one"
    )
    arguments, totals = parser.parse_args(), collections.Counter()
    options = {"device": "cuda", "tune": "off"} if arguments.gpu else {}
    for name in arguments.names:
        verdict, details = try_operator(name, getattr(torch, arguments.type), arguments.samples, **options)
        print(verdict, name, details, flush=True)
        totals[verdict] += 1
    print(", ".join(f"{count} {verdict}" for verdict, count in totals.most_common()))
    return int(totals["wrong"] + totals["error"] > 0)


if __name__ == "__main__":
    sys.exit(main())
