"""The back end of torch.compile, on the reference evaluator, against eager mode."""

import copy
import importlib.metadata
import inspect
import subprocess

import pytest

import tx
from tests.paths import BUILD, TOP

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402

import tx.torch  # noqa: E402


def compiled(function, dynamic=None, **options):
    return torch.compile(
        function, backend=tx.torch.backend, dynamic=dynamic, options={"fallback": False, **options}
    )


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def assert_same(found, expected, leaves=(), **tolerance):
    torch.testing.assert_close(found, expected, **tolerance)
    if leaves:
        incoming = torch.randn_like(expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, leaves, incoming) for y in (found, expected)), **tolerance
        )


def programs(folder):
    return [path.read_text() for path in sorted(folder.glob("*.tx"))]


@pytest.fixture
def calls(monkeypatch):
    """The address of each input of each run, as the library gets them."""
    from tx._segment import Segment

    seen, original = [], Segment._bind_inputs

    def record(segment, call, tensors):
        original(segment, call, tensors)
        seen.append([x.data_ptr() for x in tensors])

    monkeypatch.setattr(Segment, "_bind_inputs", record)
    return seen


def test_the_package_names_the_back_end():
    section = (TOP / "pyproject.toml").read_text().split("[project.entry-points.torch_dynamo_backends]\n")[1]
    name, value = section.splitlines()[0].replace('"', "").split(" = ")
    assert (name, importlib.metadata.EntryPoint(name, value, "").load()) == ("tx", tx.torch.backend)


def test_an_unknown_option():
    with pytest.raises(Exception, match="no option `fall_back`; it has fallback, "):
        compiled(torch.sin, fall_back=False)(torch.ones(2))


# ---- Falling back


def with_a_decomposition(x):
    return torch.linalg.cholesky(x @ x.T + torch.eye(3)).T.exp()[1:] * x[0]


def test_what_has_no_rule_runs_in_pytorch_between_two_programs(tmp_path):
    x = leaf(3, 3)
    function = compiled(with_a_decomposition, fallback=True, folder=tmp_path)
    found = function(x)
    assert len(programs(tmp_path)) == 2
    assert_same(found, with_a_decomposition(x), [x])


def test_it_is_listed_or_refused_on_request():
    line = inspect.getsourcelines(with_a_decomposition)[1] + 1
    place = rf"aten.linalg_cholesky_ex.default at .*test_backend.py:{line}: the translator has no rule"
    with pytest.warns(tx.Note, match=place):
        compiled(with_a_decomposition, fallback=True, explain=True)(torch.randn(3, 3))
    with pytest.raises(Exception, match=place):
        compiled(with_a_decomposition)(torch.randn(3, 3))


def test_what_the_compiler_refuses_runs_in_pytorch():
    def function(x):
        return (x.view(torch.uint8) + 1).sum()

    x = torch.rand(8) > 0.5
    with pytest.warns(tx.Note, match="aten.view.dtype .*`bitcast` does not work on bool"):
        assert_same(compiled(function, fallback=True, explain=True)(x), function(x))


def test_shapes_that_depend_on_data():
    def function(x):
        return (x * 2)[x > 0].exp().sum() + x.cos()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        ours = compiled(function, fallback=True)
        for x in (leaf(9), leaf(9)):
            assert_same(ours(x), function(x), [x])


def test_a_subscript_out_of_range_is_an_error():
    function = compiled(lambda x, at: x[at])
    assert function(torch.arange(3), torch.tensor([-1])).tolist() == [2]
    with pytest.raises(tx.ProgramError, match="out of range"):
        function(torch.arange(3), torch.tensor([3]))


# ---- Memory


def test_mutated_inputs_and_views():
    def function(x, cache, at):
        cache[:, at] = x * 2
        x.T[0].add_(1)
        y = x.exp()
        return y, y[1:].T, cache[0], x.sum()

    ours, theirs = ([torch.ones(3, 2), torch.zeros(3, 5), torch.tensor([4, 1])] for _ in range(2))
    found, expected = compiled(function)(*ours), function(*theirs)
    torch.testing.assert_close((found, ours), (expected, theirs), check_stride=True)
    assert found[1].data_ptr() == found[0][1:].data_ptr()
    assert found[2].data_ptr() == ours[1].data_ptr()


def test_results_do_not_share_memory_with_those_of_other_calls_or_with_inputs():
    function, x = compiled(lambda x: (x.clone(), x + 1, x + 1)), torch.zeros(3)
    first = function(x)
    second = function(x.add_(1))
    assert [float(y[0]) for y in (*first, *second)] == [0, 1, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "view",
    [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[0].expand(3, 6), lambda x: x.view(-1)[1:7].view(2, 3)],
)
def test_inputs_of_any_layout(view):
    def function(x):
        return x.sin() * x.sum(0)

    ours = compiled(function)
    for x in (leaf(4, 6), leaf(4, 6)):
        assert_same(ours(view(x)), function(view(x)), [x])


def test_channels_last_is_not_copied(calls):
    module = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1), nn.ReLU()).to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    with torch.no_grad():
        torch.testing.assert_close(compiled(module)(x), module(x), check_stride=True)
    assert [set(each) for each in calls] == [{each.data_ptr() for each in (x, *module.parameters())}]


def test_training_updates_weights_and_buffers():
    theirs = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1), nn.Flatten()
    ).double()
    ours = copy.deepcopy(theirs)
    batches = torch.randn(3, 4, 2, 6, 6, dtype=torch.float64)
    for module, function in ((theirs, theirs), (ours, compiled(ours))):
        optimiser = torch.optim.SGD(module.parameters(), 0.1)
        for x in batches:
            optimiser.zero_grad()
            functional.cross_entropy(function(x), torch.arange(4)).backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


# ---- Sizes and types


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(32), nn.Linear(32, 96), nn.Linear(32, 32)

    def forward(self, x):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, 16).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return (x + self.out(mixed.transpose(1, 2).reshape(batch, length, 32)))[:, 1:] / length


def test_changing_sizes_take_one_program_each_way(tmp_path, monkeypatch):
    from tx import _segment

    opened, original = [], _segment._open
    monkeypatch.setattr(_segment, "_open", lambda *given: opened.append(given[1]) or original(*given))
    module = Block().double()
    function = compiled(module, dynamic=True)
    for batch, length in ((3, 5), (4, 9), (3, 5), (7, 4)):
        x = leaf(batch, length, 32)
        assert_same(function(x), module(x), [x, *module.parameters()])
    assert opened == [["<= 1024", "<= 1024"]] * 2


def test_a_size_may_outgrow_its_bound():
    def function(x):
        return torch.cat([x, x[: len(x) // 2]]).cumsum(0)[-3:]

    ours = compiled(function, dynamic=True)
    for length in (8, 5001, 9):
        x = leaf(length)
        assert_same(ours(x), function(x), [x])


def test_floats_that_are_computed_from_sizes():
    theirs = nn.BatchNorm1d(3).double()
    ours = copy.deepcopy(theirs)
    function = compiled(lambda x: ours(x) * len(x) ** -0.5)
    for length in (4, 6, 7):
        x = leaf(length, 3)
        assert_same(function(x), theirs(x) * length**-0.5, [x])
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_autocast(tmp_path):
    module, x = Block(), leaf(2, 8, 32, dtype=torch.float32)
    with torch.autocast("cpu"):
        found, expected = compiled(module, folder=tmp_path)(x), module(x)
    assert "bf16(qkv_weight)" in programs(tmp_path)[0]
    assert_same(found, expected, [x, *module.parameters()], atol=0.02, rtol=0.02)


# ---- Attention

MASKS = {
    "none": lambda: None,
    "bool": lambda: (torch.rand(2, 1, 5, 7) > 0.5) & (torch.arange(5) > 0)[:, None],
    "bias": lambda: leaf(4, 5, 7),
    "infinite": lambda: torch.zeros(5, 7, dtype=torch.float64).masked_fill(
        torch.ones(5, 7).triu() > 0, -torch.inf
    ),
}


@pytest.mark.parametrize("heads", [4, 2])
@pytest.mark.parametrize("kind", MASKS)
def test_attention_with_queries_that_see_no_key(kind, heads):
    def function(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)

    tensors = [leaf(2, 4, 5, 8), leaf(2, heads, 7, 8), leaf(2, heads, 7, 3), MASKS[kind]()]
    assert_same(compiled(function)(*tensors), function(*tensors), tensors[: 4 if kind == "bias" else 3])


@pytest.mark.parametrize("shape", [(2, 2, 5, 4), (3, 5, 4)])
def test_attention_of_one_tensor_with_itself(shape):
    def function(x):
        return functional.scaled_dot_product_attention(x, x, x, scale=0.3)

    x = leaf(*shape)
    assert_same(compiled(function)(x), function(x), [x])


def test_attention_leaves_the_layout_that_pytorch_does():
    def function(x):
        return functional.scaled_dot_product_attention(x, x, x)

    for order in ((0, 1, 2, 3), (0, 2, 1, 3), (1, 2, 0, 3)):
        x = torch.randn(2, 3, 4, 8).permute(order)
        torch.testing.assert_close(compiled(function, dynamic=False)(x), function(x), check_stride=True)


@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_attention_is_one_kernel_each_way(tmp_path, rate):
    def function(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask, rate)

    tensors = [leaf(1, 2, 128, 32, dtype=torch.bfloat16) for _ in range(3)]
    compiled(function, folder=tmp_path)(*tensors, torch.rand(1, 1, 1, 128) > 0.5).sum().backward()
    words = ["--emit", "plan", "--arch", "sm_90"]
    plans = [subprocess.check_output([BUILD / "tcc", path, *words], text=True) for path in tmp_path.iterdir()]
    assert all(": attention over" in plan for plan in plans)
    assert sorted(": attention_backward over" in plan for plan in plans) == [False, True]


# ---- Random numbers


def dropped_attention(v):
    flat = torch.zeros_like(v)
    return functional.scaled_dot_product_attention(flat, flat, v, dropout_p=0.25) * 64


def checkpointed(v):
    return torch.utils.checkpoint.checkpoint(dropped_attention, v, use_reentrant=False)


@pytest.mark.parametrize("function", [dropped_attention, checkpointed])
def test_the_backward_pass_drops_the_weights_that_the_forward_one_did(function):
    v = torch.eye(64)[None, None].requires_grad_()
    kept = compiled(function)(v)
    assert 0.2 < (kept == 0).float().mean() < 0.3
    torch.testing.assert_close(torch.autograd.grad(kept, v, v.detach())[0], kept.mT)


def test_dropout_follows_the_seed_and_differs_between_calls():
    function, x = (
        compiled(lambda x: [functional.dropout(x, 0.25) for _ in range(2)]),
        torch.ones(4000, requires_grad=True),
    )
    (a, b), (c, _) = function(x), function(x)
    assert all(0.22 < (y == 0).float().mean() < 0.28 for y in (a, b, c))
    assert not torch.equal(a, b) and not torch.equal(a, c)
    torch.testing.assert_close(torch.autograd.grad(a.sum(), x)[0], a)
    torch.manual_seed(0)
    assert torch.equal(function(x)[0], a)


def test_checkpointed_dropout_drops_the_same_twice():
    def function(x):
        return torch.utils.checkpoint.checkpoint(lambda x: torch.rand_like(x) * x * x, x, use_reentrant=False)

    x = torch.ones(100, requires_grad=True)
    y = compiled(function, fallback=True)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y)


def test_distributions():
    def function():
        return torch.rand(9000, dtype=torch.bfloat16), torch.randn(90, 100), torch.empty(9000).bernoulli_(0.2)

    uniform, normal, coins = compiled(function)()
    assert uniform.max() < 1
    found = torch.stack([uniform.float().mean(), normal.mean(), normal.std(), coins.mean()])
    torch.testing.assert_close(found, torch.tensor([0.5, 0, 1, 0.2]), atol=0.04, rtol=0)
