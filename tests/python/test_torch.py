"""Programs as PyTorch functions, on the reference evaluator, against PyTorch's own autograd."""

import re
import runpy
import weakref
from pathlib import Path

import pytest

import tx

torch = pytest.importorskip("torch")
import tx.torch  # noqa: E402

TOP = Path(__file__).parents[2]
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


@pytest.fixture
def made(monkeypatch):
    """Weak references to the programs that have been made to run."""
    programs, original = [], tx.torch._Runner.__init__

    def record(runner, program, device):
        programs.append(weakref.ref(program))
        original(runner, program, device)

    monkeypatch.setattr(tx.torch._Runner, "__init__", record)
    return programs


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
    rows, best, total, copy, same = function(x, pick, scale, idle)
    assert best.tolist() == x.argmax(1).tolist() and not best.requires_grad
    assert_same_gradients(rows * total + copy + same, x[pick] * scale * (x.exp().sum() + 1) + x, (x, scale))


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
    assert sum(program() is not None for program in made) == 2 * 16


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


def test_what_has_no_right_gradient_is_refused():
    with pytest.raises(tx.UsageError, match="`s` is a state"):
        tx.torch.compile("state s: f32; s += 1")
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
