"""The suites of what a language model's layers need: fused epilogues, and attention over its caches."""

import functools
import re

from tests.kernels.cache_attentions import BYTE_CACHES, LARGE_HEADS
from tests.kernels.checks import schedule_tests
from tests.kernels.command import definitions, write_program
from tests.kernels.layers import LAYERS
from tests.random.attentions import random_cache_attention
from tests.random.multi_output import random_epilogue


def check_one_product(text, sizes, tcc, folder):
    plan = tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan")
    assert re.findall(r"^kernel (?!packed)\S+: (\w+) ", plan, re.MULTILINE) == ["matmul"], plan
    code = tcc(folder / "program.tx", *definitions(sizes), "--emit", "cuda")
    assert "const int batch =" not in code, "its tiles do not take all the rows as one axis"


def epilogue_tests(options):
    for name, (text, all_sizes) in LAYERS.items():
        for sizes in all_sizes:
            label = f"{name}/{sizes.replace(' ', ',') or 'default'}"
            yield f"{label}/plan", functools.partial(check_one_product, text, sizes)
            yield from schedule_tests(label, text, sizes, options)
    for seed in range(options.count):
        yield from schedule_tests(f"epilogue/seed{seed}", *random_epilogue(seed), options)


def check_cache_plan(text, sizes, words, tcc, folder):
    plan = tcc(write_program(folder, text), *definitions(sizes), "--emit", "plan")
    assert re.search(rf"stages \d(, paired|, dealt)?, {words}(, split|, warps| \(|$)", plan, re.MULTILINE), (
        plan
    )
    assert not re.search(r"stores +(packed|k|v|s):", plan), plan


def cache_attention_tests(options):
    for name, (words, text, all_sizes) in (LARGE_HEADS | BYTE_CACHES).items():
        for sizes in all_sizes:
            label = f"{name}/{sizes.replace(' ', ',') or 'default'}"
            yield f"{label}/plan", functools.partial(check_cache_plan, text, sizes, words)
            yield from schedule_tests(label, text, sizes, options)
    for seed in range(options.count):
        yield from schedule_tests(f"attention/seed{seed}", random_cache_attention(seed), "", options)
