"""A step of ResNet-50 in bf16 is as near to the step in f32 as PyTorch's is.

Two steps in bf16 differ too much to be judged by each other, since rounding flips units in every layer.
"""

import pytest

import tx
from tests.conftest import need_gpu


@pytest.mark.filterwarnings("ignore::tx.Note")
def test_each_gradient_has_at_most_twice_the_error_of_autocast():
    torch = pytest.importorskip("torch")
    need_gpu()
    import measure
    from cases import resnet
    from verdict import relative_error

    def step_of_pytorch(dtype):
        tensors = {name: x.clone() for name, x in inputs.items()} | {"images": inputs["images"].to(dtype)}
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            resnet.first_step(**tensors)
        return tensors

    (case,) = resnet.CASES
    with tx.compile(case.text(), device="cuda", tune="off") as program:
        program.define(B=16, S=128)
        inputs = case.inputs(program, "cuda")
        ours = measure.Entrant(program, inputs).first_results()
    truth, theirs = step_of_pytorch(torch.float32), step_of_pytorch(torch.bfloat16)
    for name in resnet.MOMENTS:
        own, peers = (relative_error(each[name], truth[name]) for each in (ours, theirs))
        assert own <= 2 * peers, f"{name} is off by {own:.3g}, and PyTorch's by {peers:.3g}"
