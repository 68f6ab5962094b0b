"""The written programs reach all that the code generator can emit."""

import re

from tests.kernels import variants
from tests.kernels.suites import parse_options
from tests.paths import BUILD, TOP


def offered(tensor_cores):
    options = parse_options(
        ["variants", f"--set=TX_TENSOR_CORES={tensor_cores}", "--", str(BUILD / "tcc"), "--arch=sm_90"]
    )
    return {word for name, _ in variants.variant_tests(options) for word in name.split("/")[1].split(",")}


def test_the_programs_offer_every_template_and_every_kind_of_schedule():
    source = "".join(path.read_text() for path in TOP.glob("passes/schedule/**/*.c"))
    kinds = {word.replace(" ", "_") for word in re.findall(r'", ([a-z][a-z -]+)"', source)}
    assert "paired" in kinds and "attention" in variants.templates()
    assert offered("") | offered("mma") >= kinds | variants.templates() | {"warps", "cluster", "split"}
