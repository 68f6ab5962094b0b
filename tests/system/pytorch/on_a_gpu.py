"""The back end on PyTorch's CUDA tensors. No suite runs this file: give pytest its path."""

import copy

import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

import tx  # noqa: E402
from tests.system.pytorch.test_backend import Block, assert_same, compiled  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda"
CLOSE = {"atol": 1e-3, "rtol": 1e-3}


def test_a_step_by_itself_and_replayed():
    module, x = Block().to(DEVICE), torch.randn(2, 64, 32, device=DEVICE)
    function, parameters = compiled(module, tune="off"), [*module.parameters()]

    def step(forward):
        y = forward(x)
        return y.detach(), *torch.autograd.grad(y, parameters, y.detach())

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        assert_same(step(function), step(module), **CLOSE)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = step(function)
    x.normal_()
    graph.replay()
    assert_same(found, step(module), **CLOSE)


def test_changing_sizes_under_autocast():
    module = Block().to(DEVICE)
    function = compiled(module, dynamic=True, tune="off")
    for batch, length in ((3, 50), (4, 60), (7, 200), (3, 50)):
        x = torch.randn(batch, length, 32, device=DEVICE, requires_grad=True)
        with torch.autocast(DEVICE, torch.bfloat16):
            found, expected = function(x), module(x)
        assert_same(found, expected, [x], atol=0.02, rtol=0.02)


@pytest.mark.parametrize("trains", [False, True])
def test_convolutions_and_batch_norms(trains, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    theirs = nn.Sequential(nn.Conv2d(8, 16, 3), nn.BatchNorm2d(16), nn.SiLU(), nn.AdaptiveAvgPool2d(1))
    ours = copy.deepcopy(theirs.to(DEVICE, memory_format=torch.channels_last).train(trains))
    x = torch.randn(4, 12, 12, 8, device=DEVICE).permute(0, 3, 1, 2).requires_grad_()
    assert_same(compiled(ours, tune="off")(x), theirs(x), [x], **CLOSE)
    assert_same(ours.state_dict(), theirs.state_dict(), **CLOSE)


def test_an_unaligned_input_and_a_scalar_on_the_cpu():
    x, scale = torch.randn(101, device=DEVICE)[1:], torch.tensor(3.0)
    assert_same(compiled(lambda x, scale: x.sin() * scale, tune="off")(x, scale), x.sin() * 3)


def test_a_later_call_reports_a_subscript_out_of_range():
    function, x = compiled(lambda x, at: x[at], tune="off"), torch.zeros(3, device=DEVICE)
    function(x, torch.tensor([3], device=DEVICE)).cpu()
    with pytest.raises(tx.ProgramError, match="out of range"):
        function(x, torch.tensor([0], device=DEVICE))
