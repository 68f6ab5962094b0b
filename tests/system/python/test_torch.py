"""Programs as PyTorch functions, on the reference evaluator, against PyTorch's own autograd."""

import copy
import gc
import os
import pickle
import re
import runpy
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tx
from tests.paths import TOP

torch = pytest.importorskip("torch")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

import tx.torch  # noqa: E402

SQUARE = "input x: f64[N]; output y = x * x"


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def assert_same_gradients(found, expected, inputs, **tolerance):
    torch.testing.assert_close(found, expected, **tolerance)
    weight = torch.randn_like(expected)
    gradients = [torch.autograd.grad(each, inputs, weight) for each in (found, expected)]
    torch.testing.assert_close(*gradients, **tolerance)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()
    gc.collect()  # or an earlier test's function would share its programs


@pytest.fixture
def made(monkeypatch):
    """Weak references to the programs that have been made to run."""
    programs, original = [], tx._runners._Runner.__init__

    def record(runner, program, device):
        programs.append(weakref.ref(program))
        original(runner, program, device)

    monkeypatch.setattr(tx._runners._Runner, "__init__", record)
    return programs


@pytest.mark.parametrize("compiled", [False, True])
def test_arguments_set_type_names_and_leading_dimensions(compiled):
    function = tx.torch.compile(
        "type E = f64; type W = f64; input x: E[..., N]; weights gain: W[N]; input shift: E\n"
        "output y = cast(rms_norm(x, gain) + shift, x)"
    )
    function = torch.compile(function, backend="aot_eager", fullgraph=True) if compiled else function
    gain, weight = leaf(8, dtype=torch.float32), leaf(8, 8, dtype=torch.float32)
    for shape, narrow in (((8,), False), ((3, 8), True), ((2, 3, 8), True), ((2, 3, 8), False)):
        with torch.autocast("cpu", enabled=narrow):
            x = torch.nn.functional.linear(torch.randn(shape), weight)
            y = function(x, gain, 0.5)
        expected = (torch.nn.functional.rms_norm(x.float(), [8], gain, 1e-6) + 0.5).to(x.dtype)
        assert y.dtype == (torch.bfloat16 if narrow else torch.float32)
        assert_same_gradients(y, expected, [x, gain], atol=0.05 if narrow else 1e-5, rtol=0.02)


def test_a_type_name_that_is_defined_stays_and_one_name_is_one_type():
    source = "type E = f32; input x, z: E[..., N]; output y = x + z"
    with pytest.raises(tx.Error, match="f32"):
        tx.torch.compile(source, define={"E": "f32"})(leaf(2), leaf(2))
    with pytest.raises(tx.Error, match="`z`"):
        tx.torch.compile(source)(leaf(2), leaf(2, dtype=torch.float32))
    with pytest.raises(tx.ProgramError, match="at least 1 dimension, but is given as a scalar"):
        tx.torch.compile(source)(leaf(), leaf(2))


def test_inputs_and_weights_whose_names_are_redefined():
    function = tx.torch.compile(
        "input x: f64[M, N]; weights w: f64[N, N]; w = w * w; x = tanh(x @ w); output x"
    )
    x, w = leaf(3, 4), leaf(4, 4)
    for _ in range(2):
        assert_same_gradients(function(x, w), torch.tanh(x @ (w * w)), (x, w))
        with torch.no_grad():
            w *= 0.5


def test_several_outputs_and_integers():
    function = tx.torch.compile("""input x: f64[M, N]; input pick: i64[K]; input scale, idle: f64
    output rows[k, j] = x[pick[k], j] * scale; output best[i] = argmax[j](x[i, j])
    output total = sum[...](exp(x[...])); output x; same = rows; output same""")
    x, pick, scale, idle = leaf(3, 4), torch.tensor([2, 0, 2]), leaf(), leaf()
    assert torch.autograd.gradcheck(lambda *each: function(*each)[::2], (x, pick, scale, idle))
    rows, best, total, passed, same = function(x, pick, scale, idle)
    assert best.tolist() == x.argmax(1).tolist() and not best.requires_grad
    assert_same_gradients(rows * total + passed + same, x[pick] * scale * (x.exp().sum() + 1) + x, (x, scale))


def test_an_output_that_is_not_used_adds_no_nan():
    x = torch.zeros(2, requires_grad=True)
    doubled, _ = tx.torch.compile("input x: f32[2]; output a = 2 * x; output b = sqrt(x)")(x)
    doubled.sum().backward()
    assert x.grad.tolist() == [2, 2]


def test_mixed_types():
    function = tx.torch.compile(
        "type E = f32; input x: E[N]; output a = silu(x); output b = f64(x) ** 2", define={"E": "bf16"}
    )
    x = leaf(9, dtype=torch.bfloat16)
    a, b = function(x)
    assert (a.dtype, b.dtype) == (torch.bfloat16, torch.float64)
    assert_same_gradients(a + b, torch.nn.functional.silu(x) + x.double() ** 2, x, rtol=0.02, atol=0.02)


def test_a_program_that_has_a_gradient_in_it():
    function = tx.torch.compile("input x: f64[N]; output slope = grad(sum[i](sin(x[i])), x) * stop_grad(x)")
    x = leaf(5)
    assert_same_gradients(function(x), x.cos() * x.detach(), x)


def test_files_are_read_once(tmp_path):
    (tmp_path / "cube.tx").write_text("def cube(x) = x ** 3")
    (tmp_path / "main.tx").write_text('import "cube.tx"; input x: f64[N]; output y = cube(x)')
    function = tx.torch.compile_file(tmp_path / "main.tx")
    for file in list(tmp_path.iterdir()):
        file.unlink()
    x = leaf(3)
    assert_same_gradients(function(x), x**3, x)


def test_a_default_comes_back_after_a_value():
    function, x = tx.torch.compile("input x: f64[N]; input k: f64 = 2; output y = k * x"), leaf(3)
    k = leaf()
    assert_same_gradients(function(x, k=k), k * x, (x, k))
    assert_same_gradients(function(x, 0.1), 0.1 * x, x)
    assert_same_gradients(function(x), 2 * x, x)
    assert_same_gradients(function([1, 2], k), k * torch.tensor([1, 2]), k)


def test_a_module_as_a_group():
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Linear(3, 3))
    function = tx.torch.compile("input x: f32[4]; weights net.*; output y = net[0].weight @ x + net[0].bias")
    x, parameters = torch.randn(4), dict(model.named_parameters())
    with pytest.warns(tx.Note, match="never uses 2 of the 4"):
        assert_same_gradients(function(x, parameters), model[0](x), tuple(model[0].parameters()))
    function(x, parameters).sum().backward()
    assert not model[1].weight.grad.any()


def test_strided_arguments_and_gradients():
    function, x = tx.torch.compile("input x: f64[M, N]; output y = softmax(x)"), leaf(3, 4)
    assert_same_gradients(function(x.T).T, x.softmax(0), x)
    assert_same_gradients(function(x).sum(0), x.softmax(1).sum(0), x)


def test_many_calls_and_shapes_before_one_backward(made):
    function, inputs = tx.torch.compile(SQUARE), [leaf(count) for count in (3, 3, *range(20), 3)]
    sum(function(function(x)).sum() for x in inputs).backward()
    for x in inputs:
        torch.testing.assert_close(x.grad, 4 * x.detach() ** 3)
    assert 16 <= sum(program() is not None for program in made) <= 2 * 16 < len(made)


def test_programs_are_shared_among_calls_and_bounded_sizes(made):
    function = tx.torch.compile("size T <= 9; input x: f64[T, N]; input w: f64[N]; output y = x * w")
    for rows in (4, 9, 0, 1):
        x, w = leaf(rows, 2), leaf(2)
        assert_same_gradients(function(x, w), x * w, (x, w))
    assert len(made) == 2
    assert_same_gradients(function(x.detach(), w), x.detach() * w, w)
    assert len(made) == 3


def test_no_tensor_outlives_its_call():
    function, x = tx.torch.compile(SQUARE), leaf(3)
    y = function(x)
    y.sum().backward()
    alive = [weakref.ref(each) for each in (x, y, x.grad)]
    del x, y
    assert not any(each() is not None for each in alive)


def test_an_output_group_is_a_tuple_of_its_members():
    a, b = leaf(3), leaf(2)
    squares = tx.torch.compile("weights model.*; output y = model ** 2")({"b": b, "a": a})
    torch.testing.assert_close(squares, (a**2, b**2))
    torch.testing.assert_close(torch.autograd.grad(squares[1].sum(), b), (2 * b,))


def test_what_has_no_right_gradient_is_refused():
    with pytest.raises(tx.UsageError, match="`s` is a state"):
        tx.torch.compile("state s: f32; s += 1")
    with pytest.raises(tx.UsageError, match="`model` is a state"):
        tx.torch.compile("state model.*; model += 1")
    function, x = tx.torch.compile(SQUARE), leaf(3)
    (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
    with pytest.raises(tx.UsageError, match="no double backward"):
        (slope.sum() + x.sum()).backward()
    changed = x * 1
    y = function(changed)
    changed += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_wrong_calls_leave_it_usable():
    function, x = tx.torch.compile("input x: f64[N]; input k: i32; output y = x[k]"), leaf(3)
    for arguments, keywords, message in (
        ((x,), {}, "`k` is not given"),
        ((x, 0, 0), {}, "too many"),
        ((x, 0), {"x": x}, "given twice"),
        ((x, 0), {"z": 1}, "no tensor `z`"),
        ((x, 0.5), {}, "cannot hold 0.5"),
        ((x.detach().numpy(), 0), {}, "needs a PyTorch tensor"),
        ((x.float(), 0), {}, "declared as f64"),
        ((x[None], 0), {}, "1 dimension"),
        ((x, torch.zeros(1, device="meta")), {}, "on one device"),
        ((x, 3), {}, "out of range"),
    ):
        with pytest.raises(tx.Error, match=message):
            function(*arguments, **keywords)
    assert_same_gradients(function(x, 1), x[1], x)


def test_numbers_are_taken_as_a_program_takes_them():
    function = tx.torch.compile("input k: f64; input x: f64[M, N]; output y = k * x")
    assert function(10**30, [[1], [2**70]]).tolist() == [[1e30], [1e30 * 2**70]]
    for ragged in ([[1, 2], [3]], [[1], 2], [[[1]], [[]]]):
        with pytest.raises(tx.UsageError, match="`x`"):
            function(1, ragged)


def test_zero_and_sparse_gradients():
    function, x = tx.torch.compile("input x: f64[M, N]; output y = x * x"), leaf(4, 2)
    (found,) = torch.autograd.grad(function(x).sgn().sum(), x)  # whose gradient has no memory
    assert found.tolist() == [[0, 0]] * 4
    (found,) = torch.autograd.grad(function(x), x, torch._efficientzerotensor((4, 2), dtype=x.dtype))
    assert found.tolist() == [[0, 0]] * 4
    rows = torch.tensor([3, 0, 3])
    assert_same_gradients(torch.nn.functional.embedding(rows, function(x), sparse=True), (x * x)[rows], x)
    torch.testing.assert_close(function(x.to_sparse()), x * x)
    torch.testing.assert_close(function(torch._neg_view(x)), x * x)


def test_forward_mode_is_refused_and_never_zero():
    function, x = tx.torch.compile(SQUARE), torch.ones(3, dtype=torch.float64)
    with pytest.raises(RuntimeError, match="functorch"):
        torch.func.jvp(function, (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        function(torch.autograd.forward_ad.make_dual(x, x))


def test_threads_share_a_function():
    function, inputs = tx.torch.compile(SQUARE), [leaf(2 + k % 3) for k in range(60)]
    with ThreadPoolExecutor(4) as pool:
        slopes = list(pool.map(lambda x: torch.autograd.grad(function(x).sum(), x)[0], inputs))
    torch.testing.assert_close(slopes, [2 * x for x in inputs])


# ---- As an operator


class Layer(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.w = function, torch.nn.Parameter(torch.randn(4, 3, dtype=torch.float64))

    def forward(self, x):
        return self.function(x.sin(), self.w, k=0.5) + 1

    def expected(self, x):
        return (x.sin() @ self.w * 0.5).tanh() + 1


@pytest.fixture
def layer(tmp_path):
    (tmp_path / "squash.tx").write_text("def squash(x) = tanh(x)")
    (tmp_path / "main.tx").write_text(
        """import "squash.tx"; type E = f32; input x: E[M, K]; weights w: E[K, N]; input k: E = 1
        output y = squash(x @ w * k)"""
    )
    function = tx.torch.compile_file(tmp_path / "main.tx", define={"E": "f64"})
    for file in list(tmp_path.iterdir()):
        file.unlink()
    return Layer(function)


def counting_backend(graphs):
    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    return backend


@pytest.mark.parametrize(("dynamic", "traces"), [(None, 2), (True, 1)])
def test_torch_compile_needs_no_trace_for_each_shape(layer, dynamic, traces):
    graphs = []
    compiled = torch.compile(layer, backend=counting_backend(graphs), fullgraph=True, dynamic=dynamic)
    for rows in (5, 2, 7, *range(20, 30)):
        x = leaf(rows, 4)
        assert_same_gradients(compiled(x), layer.expected(x), (x, layer.w))
    assert len(graphs) == traces


def test_a_weight_may_change_its_shape_under_one_trace():
    function, graphs = (
        tx.torch.compile("input x: f64[M, N]; weights g: f64[N]; output y = rms_norm(x, g, 0)"),
        [],
    )
    compiled = torch.compile(function, backend=counting_backend(graphs), fullgraph=True, dynamic=True)
    for columns in (3, 4, 9):
        x, g = leaf(5, columns), leaf(columns)
        assert_same_gradients(compiled(x, g), torch.nn.functional.rms_norm(x, g.shape, g, 0), (x, g))
    assert len(graphs) == 1


def test_inductor_compiles_around_it(layer):
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    for rows in (5, 6):
        x = leaf(4, rows).T
        assert_same_gradients(compiled(x), layer.expected(x), (x, layer.w))


@pytest.mark.parametrize(
    "source",
    [
        "input x: f64[N]; output y[i < (N + 1) // 2] = x[2 * i]",
        "input x: f64[N]; output y[i < min(N, 5)] = x[i]",
        "input x: f64[N]; output y[i < N * N - N % 3] = x[i % N]",
        "input x: f64[N]; output y[i < 2 ** min(N, 6)] = x[0]",
        "input x: f64[N]; output y[i < where(N > 4, 2, 3)] = x[0]",
        "size N <= 9; input x: f64[N]; output y[i < N + 1] = x[i] ?? 1",
        "input x: f64[N]; y = x; for l < N { y = y + l }; output y",
        "weights x: f64[N]; output y = x * N",
    ],
)
def test_the_shape_function_holds_at_every_size(source):
    function = tx.torch.compile(source)

    def both(x):
        y = function(x)
        return y, y.new_ones(y.shape)

    compiled = torch.compile(both, backend="aot_eager", fullgraph=True, dynamic=True)
    for count in (3, 4, 7, 1, 8):
        x = torch.randn(count, dtype=torch.float64)
        torch.testing.assert_close(compiled(x), both(x))


def test_torch_compile_takes_groups_lists_and_changing_numbers():
    function = tx.torch.compile(
        """input x: f32[N, 4]; weights net.*; input k: f32; input at: i64[2]; input seed: i64
        output y = x @ transpose(net.weight) * k + net.bias + seed; output z[i] = x[0, at[i]]"""
    )
    net = torch.nn.Linear(4, 3)

    def model(x, k, seed):
        return function(x, dict(net.named_parameters()), k, [3, 1], seed)

    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for rows, k in ((2, 0.5), (3, 0.25), (5, 2.5)):
        x = leaf(rows, 4, dtype=torch.float32)
        y, z = compiled(x, k, rows + 10)
        assert_same_gradients(y, x @ net.weight.T * k + net.bias + rows + 10, (x, *net.parameters()))
        assert z.tolist() == x[0, [3, 1]].tolist()


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_the_operator(mode):
    function = tx.torch.compile(SQUARE)

    def with_slope(x):
        y = function(x)
        return y, torch.autograd.grad(y.sum(), x)[0]

    graph, x = make_fx(with_slope, tracing_mode=mode)(leaf(3)), leaf(5 if mode == "symbolic" else 3)
    torch.testing.assert_close(graph(x), (x * x, 2 * x))


def test_it_passes_pytorchs_checks_of_an_operator(layer):
    arguments = layer.function._recipe, ["x", "w"], [leaf(5, 4), layer.w]
    assert set(torch.library.opcheck(torch.ops.tx.forward.default, arguments).values()) == {"SUCCESS"}
    found = layer.function(torch.empty(6, 4, dtype=torch.float64, device="meta"), layer.w.to("meta"))
    assert found.is_meta and found.shape == (6, 3)


def test_copies_and_pickles_stand_alone(layer):
    x = leaf(5, 4)
    layer(x)
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_same_gradients(twin(x), twin.expected(x), (x, twin.w))


def test_another_process_runs_what_was_pickled_or_exported(layer, tmp_path):
    x, rows = torch.randn(5, 4, dtype=torch.float64), torch.export.Dim("rows", min=2, max=100)
    torch.export.save(torch.export.export(layer, (x,), dynamic_shapes=[{0: rows}]), tmp_path / "layer.pt2")
    torch.save((layer.function, x[:3], layer.w, layer.expected(x[:3])), tmp_path / "call.pt")
    code = """import torch, tx.torch
module = torch.export.load("layer.pt2").module()
function, x, w, expected = torch.load("call.pt", weights_only=False)
torch.testing.assert_close((module(x), function(x.sin(), w, 0.5) + 1), (expected, expected))"""
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(TOP / "python")},
        check=True,
    )


def test_the_guides_example_runs():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (TOP / "docs/training.md").read_text(), re.S)[1], names)
    assert names["gain"].grad.any()


@pytest.mark.parametrize("focus", [0, 0.5, 2])
def test_the_focal_loss_is_pytorchs(focus):
    logits, target = leaf(6, 5, dtype=torch.float32), torch.randint(5, (6,))
    loss, right = tx.torch.compile_file(TOP / "examples/focal_loss.tx")(logits, target, focus)
    surprise = torch.nn.functional.cross_entropy(logits, target, reduction="none")
    assert_same_gradients(loss, ((1 - (-surprise).exp()) ** focus * surprise).mean(), logits)
    assert right == (logits.argmax(1) == target).sum()


def test_the_focal_loss_trains_a_model(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["focal_loss.py", "--device", "cpu"])
    runpy.run_path(str(TOP / "examples/focal_loss.py"), run_name="__main__")
    assert int(re.findall(r"(\d+) of 256 right", capsys.readouterr().out)[-1]) >= 250
