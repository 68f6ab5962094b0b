"""What the plans send is what a textbook's would, and with one rank marks cost nothing. Nothing runs here."""

import math
import re
from collections import Counter

import pytest

from tests.system.models import test_models as models
from tests.system.ranks.test_models import GPT2, LLAMA

RANKS = 4
GPT2_BYTES = [4 * math.prod(shape) for shape in models.gpt2_shapes().values()]


def plan_of(sim, source, *arguments):
    done = sim.run(source, *arguments, "--emit", "plan", "--gpus", RANKS)
    assert "gathers" not in done.stderr
    return done.stdout


def collectives(plan):
    """The kind of each, and the bytes of each tensor that it moves."""
    found = re.findall(r"(?m)^collective \S+ (\w+) .*\n((?:  .*\n)+)", plan)
    return [
        (kind, [int(size) for size in re.findall(r"moves .*, (\d+) bytes", body)]) for kind, body in found
    ]


def traffic(plan):
    total = Counter()
    for kind, sizes in collectives(plan):
        total[kind] += sum(sizes)
    return total


@pytest.fixture
def gpt2():
    models.save_checkpoint(models.gpt2_shapes())
    return [GPT2, "-i", "model=model.safetensors", "-DL=2", "-DE=16"]


@pytest.fixture
def llama():
    models.save_checkpoint(models.llama_shapes(shared_width=models.WIDTH))
    return [LLAMA, "-i", "model=model.safetensors", *models.SIZES]


def test_each_gradient_of_gpt2_is_reduced_once_and_each_weight_gathered_once(sim, gpt2):
    plan, sizes = plan_of(sim, None, *gpt2), GPT2_BYTES
    reductions = [moved for kind, moved in collectives(plan) if kind == "reduce_scatter"]
    assert sorted(size for moved in reductions for size in moved) == sorted(sizes)
    assert len(reductions) <= 2, "small gradients share a collective"
    moved = traffic(plan)
    assert moved.keys() == {"reduce_scatter", "all_gather", "all_reduce"}
    assert moved["all_gather"] == sum(sizes)
    assert moved["all_reduce"] <= 4 * (1 + len(sizes)), "the loss, and the terms of the norm"


def test_a_rank_has_its_share_of_the_moments(sim, gpt2):
    kilobytes = float(re.search(r"([\d.]+) kB states", plan_of(sim, None, *gpt2))[1])
    assert 1000 * kilobytes == pytest.approx(sum(GPT2_BYTES) * (1 + 3 / RANKS), rel=0.01)


@pytest.mark.parametrize("tokens", [1, 16])
def test_llama_has_two_all_reduces_a_layer(sim, llama, tokens):
    plan = plan_of(sim, None, *llama, f"-DT={tokens}")
    assert collectives(plan) == [("all_reduce", [4 * tokens * models.WIDTH])] * 2 * models.LAYERS


def test_data_parallelism_reduces_only_the_gradient(sim):
    source = """mesh data; input x: f32[64 in data, 32]; state w: f32[32, 16]
        w -= grad(total(tanh(x @ w)), w)"""
    assert collectives(plan_of(sim, source)) == [("all_reduce", [4 * 32 * 16])]


@pytest.mark.parametrize("term", ["{} / 3", "0.3 * {}", "{} * 0.3"])
def test_the_gradients_of_several_batches_are_averaged_before_they_are_reduced(sim, term):
    source = f"""mesh data; input x: f32[3, 64 in data, 32]; state w: f32[32, 16]; g = 0
        for t < 3 {{ g += {term.format("grad(total(tanh(x[t] @ w)), w)")} }}
        w -= g"""
    assert collectives(plan_of(sim, source)) == [("all_reduce", [4 * 32 * 16])]


def test_a_stencil_exchanges_only_its_edges(sim):
    source = """mesh rows; input u: f32[64 in rows, 100]
        output v[i, j] = (u[i - 2, j] ?? 0) + (u[i, j + 1] ?? 0) + (u[i + 1, j] ?? 0)"""
    assert traffic(plan_of(sim, source)) == {"from_previous": 2 * 400, "from_next": 400}


def test_what_is_needed_whole_is_gathered_with_a_note_unless_it_is_marked(sim):
    source = "mesh data; input x: f32[64 in data]; z = {}; output y[i] = sort[i](z[i])"
    assert "every rank gathers it" in sim.run(source.format("x"), "--emit", "plan", "--gpus", RANKS).stderr
    assert collectives(plan_of(sim, source.format("shard(x)"))) == [("all_gather", [4 * 64])]


@pytest.mark.parametrize("value", ["bf16(w)", "rms_norm(h, g)"])
def test_a_marked_value_is_computed_in_blocks_and_travels_in_its_own_type(sim, value):
    source = f"""mesh part; input w: f32[1024 in part, 512]; input h: bf16[1024 in part, 512]
        input g: bf16[512]; input u: bf16[512, 1024 in part]; output y = shard({value}) @ u"""
    assert collectives(plan_of(sim, source)) == [("all_gather", [2 * 1024 * 512])]


def test_a_ranks_block_of_a_whole_weight_is_prepacked(sim):
    source = """mesh part; input x: bf16[512, 1024]; weights w: f32[1024, 1024]
        output y = x @ bf16(shard(w, 1, part))"""
    assert len(re.findall("(?m)^kernel ", plan_of(sim, source))) == 1


def unmarked(text):
    """With the same lines, which the code's comments name."""
    plain = re.sub(r"(?m)^mesh .*| in (data|part)(?=[],])", "", text)
    return re.sub(r"shard\((\w+), [^()]*\)", r"\1", plain)


@pytest.mark.parametrize("model", ["gpt2", "llama"])
@pytest.mark.parametrize("stage", ["plan", "cuda"])
def test_with_one_rank_marks_change_nothing(sim, request, model, stage):
    path, *words = request.getfixturevalue(model)
    texts = {each.name: each.read_text() for each in models.EXAMPLES.glob("*.tx")}

    def emitted(change):
        for name, text in texts.items():
            (sim.folder / name).write_text(change(text))
        return sim.run(None, path.name, *words, "--emit", stage, "--gpus", 1).stdout

    marked = texts["llama_layers.tx" if model == "llama" else path.name]
    assert "shard(" in marked and "shard(" not in unmarked(marked)
    assert emitted(str) == emitted(unmarked)


def test_a_scatter_that_every_rank_makes_whole_is_added_in_order(sim):
    source = """mesh data; input ids: i32[1000000]; input x: f32[1000000]
    y[k < 100000] = 0.0; y[ids[i]] += x[i]; output y"""
    assert ": scatter" in sim.run(source, "--emit", "plan").stdout
    assert ": scatter" not in plan_of(sim, source)
