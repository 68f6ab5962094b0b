"""Tiny checkpoints in each published quantised format give the logits of their dequantised weights."""

import json

import numpy as np
import pytest

from tests.system.models.test_families import EXPERTS, PROMPT, Checkpoint, safetensors, torch

GROUP, BLOCK = 16, (12, 16)  # the last block of rows is ragged
SIZES = {"hidden_size": 64, "intermediate_size": 96}
FAMILIES = {
    "dense": Checkpoint("qwen2", **SIZES),
    "experts": Checkpoint("qwen3_moe", **SIZES, **EXPERTS | {"moe_intermediate_size": 32}),
}


def words_of(levels, order=range(8)):
    """Eight neighbours of a row go into a word, which has that of `order[0]` in its lowest bits."""
    eights = levels.reshape(len(levels), -1, 8).astype(np.uint32)
    return sum(eights[..., column] << np.uint32(4 * place) for place, column in enumerate(order)).view(
        np.int32
    )


def random_levels(random, shape, groups):
    """As [inputs, outputs]. `groups` has that of each input."""
    outputs, inputs = shape
    levels, zeros = (
        random.integers(0, 16, (inputs, outputs)),
        random.integers(0, 16, (groups.max() + 1, outputs)),
    )
    scales = random.uniform(0.01, 0.04, zeros.shape).astype(np.float16)
    return levels, zeros, scales, ((levels - zeros[groups]) * scales[groups].astype(float)).T


def awq(random, shape):
    levels, zeros, scales, matrix = random_levels(random, shape, np.arange(shape[1]) // GROUP)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    return {"qweight": words_of(levels, order), "qzeros": words_of(zeros, order), "scales": scales}, matrix


def gptq(group=GROUP, less=1, shuffled=False, idle_bias=False):
    def quantise(random, shape):
        groups = np.arange(shape[1]) // (group or shape[1])
        groups = random.permutation(groups) if shuffled else groups
        levels, zeros, scales, matrix = random_levels(random, shape, groups)
        tensors = {"qweight": words_of(levels.T).T, "qzeros": words_of((zeros - less) % 16), "scales": scales}
        tensors |= {"bias": np.zeros(shape[0], np.float16)} if idle_bias else {}
        return tensors | {"g_idx": groups.astype(np.int32)}, matrix

    return quantise


def fp8(random, shape):
    weight = torch.from_numpy(random.standard_normal(shape) * 50).to(torch.float8_e4m3fn)
    scales = random.uniform(0.002, 0.006, -(-np.array(shape) // BLOCK)).astype(np.float32)
    spread = np.kron(scales, np.ones(BLOCK))[: shape[0], : shape[1]]
    return {"weight": weight, "weight_scale_inv": scales}, weight.double().numpy() * spread


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": GROUP}
FORMATS = {
    "fp8": (fp8, {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": BLOCK}),
    "awq": (awq, {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}),
    "gptq": (gptq(), GPTQ),
    "gptq with biases of zero": (gptq(idle_bias=True), GPTQ),
    "gptq_v2": (gptq(less=0), GPTQ | {"checkpoint_format": "gptq_v2"}),
    "gptq by rows": (gptq(group=None), GPTQ | {"group_size": -1}),
    "gptq in the order of activations": (gptq(shuffled=True), GPTQ | {"desc_act": True}),
}


def save_both(folder, family, form, **written):
    """As `quantised` and as `plain`."""
    quantise, settings = FORMATS[form]
    random = np.random.default_rng(0)
    FAMILIES[family].save(folder / "plain")
    plain, quantised = safetensors.load_file(folder / "plain/model.safetensors"), {}
    for name, tensor in plain.items():
        if not name.endswith("_proj.weight"):
            quantised[name] = tensor
            continue
        parts, matrix = quantise(random, tuple(tensor.shape))
        plain[name] = torch.from_numpy(matrix).float().contiguous()
        for part, values in parts.items():  # a bias that the model has stays
            quantised.setdefault(name.replace("weight", part), torch.as_tensor(values).contiguous())
    (folder / "quantised").mkdir()
    safetensors.save_file(quantised, folder / "quantised/model.safetensors")
    safetensors.save_file(plain, folder / "plain/new")
    (folder / "plain/new").replace(folder / "plain/model.safetensors")
    config = json.loads((folder / "plain/config.json").read_text())
    (folder / "quantised/config.json").write_text(
        json.dumps(config | {"quantization_config": settings | written})
    )
    return quantised


def arguments(family, *tokens):
    return None, FAMILIES[family].example, "-i", "model=quantised", "-DS=16", "-i", f"tokens={list(tokens)}"


@pytest.mark.filterwarnings("error::tx.Note")
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("family", FAMILIES)
def test_the_logits_are_those_of_the_dequantised_weights(tmp_path, family, form):
    save_both(tmp_path, family, form)
    found, expected = (FAMILIES[family].logits(tmp_path / name) for name in ("quantised", "plain"))
    np.testing.assert_allclose(found, expected, atol=5e-5)


@pytest.mark.parametrize(("family", "form"), [("dense", "awq"), ("dense", "fp8"), ("experts", "gptq")])
@pytest.mark.parametrize("tokens", [1, len(PROMPT)])
def test_the_kernels_agree_with_the_reference(sim, family, form, tokens):
    save_both(sim.folder, family, form)
    sim.run(*arguments(family, *PROMPT[:tokens]), "--check")


@pytest.mark.parametrize(("family", "form"), [("dense", "awq"), ("dense", "fp8"), ("experts", "gptq")])
def test_a_prompt_in_16_bits_decodes_the_weights_in_its_products(sim, family, form):
    save_both(sim.folder, family, form)
    words, small = (*arguments(family, *PROMPT), "-DF=bf16", "-DL=1"), {"TX_THRESHOLD_DIVISOR": "4096"}
    kernels = sim.json(*words, "--emit", "plan", env=small)["kernels"]
    assert any("decoding" in kernel["schedules"][0] for kernel in kernels), kernels
    sim.run(*words, "--check", "--tune", "off", env=small)


@pytest.mark.parametrize("family", FAMILIES)
def test_eight_bit_weights_stay_so_on_the_gpu(tcc, family):
    tensors = save_both(tcc.folder, family, "fp8")
    plan = tcc.json(*arguments(family, 1), "--emit", "plan")
    weights = sum(tensor.numel() * min(tensor.element_size(), 2) for tensor in tensors.values())
    assert plan["memory_bytes"] - plan["scratch_bytes"] + plan["one_time_bytes"] < 1.15 * weights


@pytest.mark.parametrize(
    ("form", "written"),
    [
        ("awq", {"version": "gemv"}),
        ("awq", {"group_size": 32}),
        ("gptq", {"bits": 3}),
        ("gptq", {"checkpoint_format": "marlin"}),
        ("fp8", {"weight_block_size": [128, 128]}),
    ],
)
def test_other_settings_are_refused_by_name(tcc, form, written):
    save_both(tcc.folder, "dense", form, **written)
    assert f"`{next(iter(written))}`" in tcc.run(*arguments("dense", 1), status=1).stderr.split("\n")[0]


def test_a_scale_for_a_whole_tensor_is_refused_with_fewer_layers_too(tcc):
    tensors = save_both(tcc.folder, "dense", "fp8")
    renamed = {name.removesuffix("_inv"): tensor.clone() for name, tensor in tensors.items()}
    safetensors.save_file(renamed, tcc.folder / "quantised/model.safetensors")
    assert "`weight_scale`" in tcc.run(*arguments("dense", 1), "-DL=1", status=1).stderr.split("\n")[0]
