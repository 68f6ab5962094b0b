"""The suites that run written and random programs under several schedules of each kernel template."""

import functools
import json
import re
from fnmatch import fnmatch

import numpy as np
import pytest

from tests.kernels.attentions import (
    ATTENTIONS,
    BACKWARD_PASSES,
    COMPARABLE_GRADIENTS,
    NEAR_MISSES,
    UNFUSED_GRADIENTS,
)
from tests.kernels.backward_passes import with_attention_gradients
from tests.kernels.checks import check_file, check_norms, check_schedule, schedule_tests
from tests.kernels.command import definitions, planner, write_program
from tests.kernels.experts import EXPERTS
from tests.kernels.irregular_attentions import CACHES, MASKS
from tests.kernels.programs import OVERLAPPED_EPILOGUES, PROGRAMS
from tests.kernels.quantised import PRODUCT, QUANTISED
from tests.random.attentions import random_attention
from tests.random.batches import random_batches
from tests.random.contractions import random_contraction, random_conversion
from tests.random.convolutions import random_convolution
from tests.random.experts import random_experts
from tests.random.loops import long_loop_with_gradient, random_loop
from tests.random.multi_output import random_multi_output
from tests.random.quantised import random_quantised
from tests.random.ranges import random_range
from tests.random.scatters import random_scatter
from tests.random.sorts import random_sort
from tests.runner.pool import Skipped


def template_tests(options):
    for name, (text, all_sizes) in PROGRAMS.items():
        for sizes in all_sizes:
            yield from schedule_tests(f"{name}/{sizes.replace(' ', ',')}", text, sizes, options)


def product_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"product/seed{seed}", random_contraction(seed), "", options)
        yield from schedule_tests(f"conversion/seed{seed}", *random_conversion(seed), options)


def convolution_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"convolution/seed{seed}", *random_convolution(seed), options)


def multi_output_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"multi_output/seed{seed}", *random_multi_output(seed), options)


def batch_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"batches/seed{seed}", random_batches(seed), "", options)


def scatter_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"scatter/seed{seed}", *random_scatter(seed), options)


def range_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"range/seed{seed}", *random_range(seed), options)


def check_under_least_limit(text, tcc, folder):
    program = write_program(folder, text)
    with pytest.raises(AssertionError, match="it needs") as refusal:
        tcc(program, "--emit", "plan", "--memory", 1)
    need = re.search(r"it needs (\S+ \w?B)", str(refusal.value))[1]
    check_file(program, "", tcc, folder, "--schedule", 0, "--memory", need)


def loop_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"loop/seed{seed}", *random_loop(seed), options)
        if seed % 3 == 0 and (text := long_loop_with_gradient(seed)):
            yield f"loop/seed{seed}/checkpoints", functools.partial(check_under_least_limit, text)


def sort_tests(options):
    for seed in range(options.count):
        yield from schedule_tests(f"sort/seed{seed}", *random_sort(seed), options)


def check_experts_plan(text, products, tcc, folder):
    plan = tcc(write_program(folder, text), "--emit", "plan")
    kernels = re.findall(r"^kernel (\S+): (\w+) ", plan, re.MULTILINE)
    assert [kind for _, kind in kernels].count("matmul") == products, plan
    assert not {"packed", "named"} & {name for name, _ in kernels}, plan


def check_bad_index(text, tcc, folder):
    """Such an index is in no matrix's group, and is still a range error."""
    for bad in (-1, 5, 1 << 30):
        np.save(folder / "expert.npy", np.where(np.arange(900) == 777, bad, np.arange(900) % 5).astype("i4"))
        try:
            said = tcc(
                write_program(folder, text), "-i", f"expert={folder}/expert.npy", "--seed", 1, "--tune", "off"
            )
        except AssertionError as failure:
            said = str(failure)
        assert f"subscript {bad} " in said, said


def expert_tests(options):
    for name in ("grouped", "grouped_gradients"):
        yield f"{name}/bad_index", functools.partial(check_bad_index, EXPERTS[name][1])
    for name, (products, text) in EXPERTS.items():
        yield f"{name}/plan", functools.partial(check_experts_plan, text, products)
        yield from schedule_tests(name, text, "", options)
    for seed in range(options.count):
        yield from schedule_tests(f"experts/seed{seed}", *random_experts(seed), options)


def check_quantised_plan(text, word, products, tcc, folder):
    plan = json.loads(tcc(write_program(folder, text), "--emit", "plan", "--json"))
    if plan["arch"] != "sm_90":
        raise Skipped("only sm_90 takes quantised operands as they are")
    schedules = [kernel["schedules"][0] for kernel in plan["kernels"] if kernel["kind"] == "matmul"]
    assert len(schedules) == products and all(word in schedule for schedule in schedules), plan
    assert not {"packed", "w"} & {kernel["name"] for kernel in plan["kernels"]}, plan


def check_decoded_weights(text, tcc, folder):
    """Rows that each pick one weight must get it rounded once, which no tolerance would show."""
    picking = "pick[m < M, k < K] = F(k == 37 * m % K); output y = f32(F(pick @ transpose(w)))"
    program = write_program(folder, text.replace(PRODUCT, picking))
    for name, way in (("ours", ("--schedule", 0)), ("reference", ("--device", "cpu"))):
        tcc(program, "--seed", 1, *way, "-o", folder / f"{name}.npz")
    np.testing.assert_array_equal(np.load(folder / "ours.npz")["y"], np.load(folder / "reference.npz")["y"])


def quantised_tests(options):
    for name in ("few_rows", "minimums", "fp8_weights"):
        yield f"{name}/exact", functools.partial(check_decoded_weights, QUANTISED[name][2])
    for name, (word, products, text) in QUANTISED.items():
        yield f"{name}/plan", functools.partial(check_quantised_plan, text, word, products)
        yield from schedule_tests(name, text, "", options)
    for seed in range(options.count):
        yield from schedule_tests(f"quantised/seed{seed}", *random_quantised(seed), options)


def check_attention_plan(text, sizes, launches, tcc, folder):
    """Only an attention kernel may have anything to do with pairs of queries and keys."""
    plan = tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan")
    kernels = re.findall(r"^kernel (\S+): (\w+) ", plan, re.MULTILINE)
    assert [kind for name, kind in kernels if name not in ("packed", "unmasked", "checked")] == [
        "attention"
    ], plan
    assert len(kernels) <= launches, plan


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


def check_backward_plan(text, sizes, tcc, folder):
    """A bias's gradient may be summed from memory."""
    plan = tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan")
    kinds = re.findall(r"^kernel (?!d_bias: pairs)\S+: (\w+) ", plan, re.MULTILINE)
    assert {"attention", "attention_backward"} <= set(kinds), plan
    assert not {"matmul", "pairs", "gemv"} & set(kinds), plan


def attention_backward_tests(options):
    programs = {
        name: (with_attention_gradients(text, COMPARABLE_GRADIENTS.get(name)), sizes)
        for name, (_, text, sizes) in ATTENTIONS.items()
        if COMPARABLE_GRADIENTS.get(name, True)
    }
    for name, (text, all_sizes) in (programs | BACKWARD_PASSES).items():
        for sizes in all_sizes:
            label = f"{name}/{sizes.replace(' ', ',') or 'default'}"
            if not any(fnmatch(label, pattern) for pattern in UNFUSED_GRADIENTS):
                yield f"{label}/plan", functools.partial(check_backward_plan, text, sizes)
            yield from schedule_tests(label, text, sizes, options)
    for seed in range(options.count):
        text = with_attention_gradients(random_attention(seed))
        for schedule in options.schedules:
            yield f"attention/seed{seed}/{schedule}", functools.partial(check_norms, schedule, text)


def check_irregular_plan(text, sizes, has_table, tcc, folder):
    plan = tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan")
    assert ": attention " in plan and "packed" not in plan and "stores    named" not in plan, plan
    assert plan.count("stores    verdicts") == has_table, plan


def irregular_backward_tests(name, text, sizes, options):
    """There are at most two schedules."""
    more = [*definitions(sizes), "--steps", 2]
    for schedule in ("0", "1") if options.every_schedule else options.schedules:
        yield f"{name}/backward/{schedule}", functools.partial(check_norms, schedule, text, more=more)


def irregular_attention_tests(options):
    for name, (has_table, text, all_sizes) in (
        {name: (False, *CACHES[name]) for name in CACHES} | MASKS
    ).items():
        for sizes in all_sizes:
            label = f"{name}/{sizes.replace(' ', ',') or 'default'}"
            yield f"{label}/plan", functools.partial(check_irregular_plan, text, sizes, has_table)
            yield from schedule_tests(label, text, sizes, options)
        if has_table or name == "unmasked_pages":
            yield from irregular_backward_tests(name, with_attention_gradients(text), all_sizes[0], options)
    for seed in range(options.count):
        name, text = f"attention/seed{seed}", random_attention(seed, irregular=True)
        yield from schedule_tests(name, text, "", options)
        if seed % 3 == 0:
            backward = with_attention_gradients(text, ["q"] if "_table" in text else None)
            yield from irregular_backward_tests(name, backward, "", options)


def overlapped_programs(options):
    return [
        (name, text, tiny if options.tiny else sizes)
        for name, (text, sizes, tiny) in OVERLAPPED_EPILOGUES.items()
    ]


def check_has_schedules(schedules, plan, tcc, folder):
    if plan["arch"] != "sm_90":
        raise Skipped("only sm_90 overlaps an epilogue with the next tile")
    assert schedules, plan


def overlapped_tests(options):
    for name, text, sizes in overlapped_programs(options):
        plan = planner(options)(text, sizes)
        products = [kernel for kernel in plan["kernels"] if kernel["kind"] == "matmul"]
        schedules = [
            k for one in products for k, schedule in enumerate(one["schedules"]) if "overlapped" in schedule
        ]
        yield f"{name}/plan", functools.partial(check_has_schedules, schedules, plan)
        for rank, schedule in enumerate(schedules):
            yield f"{name}/{rank}", functools.partial(check_schedule, schedule, text, sizes)
