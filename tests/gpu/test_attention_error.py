"""Each spelling of attention that cuDNN can run has at most twice its error.

The simulator has no cuDNN, so there the peer is f64 with the two roundings that any such kernel makes.
"""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.conftest import Command, need_gpu
from tests.kernels.attentions import ATTENTIONS
from tests.paths import BUILD

H, M, D = 2, 256, 64
SCALE = D**-0.5
SPELLINGS = {  # name: (the scores' scale, whether it is causal, the heads of keys)
    "library": (SCALE, False, H),
    "divided_late": (SCALE, False, 1),
    "log_sum_exp": (SCALE, False, H),
    "log_softmax": (SCALE, False, 1),
    "unstabilised": (SCALE, False, H),
    "scaled_late": (0.18 * np.log(2), False, H),
    "scaled_queries": (0.125, False, H),
    "temperature": (SCALE / 0.7, False, H),
    "huge": (SCALE * 1e4, False, H),
    "causal": (SCALE, True, 1),
}


def in_f64(q, k, v, scale, causal, rounded=lambda x: x):
    scores = np.where(np.tri(M, dtype=bool) | (not causal), scale * (q @ k.swapaxes(-1, -2)), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return rounded(rounded(weights) @ v / weights.sum(-1, keepdims=True))


def to_bf16(x):
    return x.astype(bfloat16).astype(np.float64)


def by_cudnn(q, k, v, scale, causal):
    torch = pytest.importorskip("torch")
    operands = (torch.tensor(np.broadcast_to(x, q.shape)).to("cuda", torch.bfloat16) for x in (q, k, v))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        result = torch.nn.functional.scaled_dot_product_attention(*operands, is_causal=causal, scale=scale)
    return result.double().cpu().numpy()


@pytest.fixture(params=["simulator", "gpu"])
def rivals(request, sim):
    if request.param == "simulator":
        return sim, lambda *arguments: in_f64(*arguments, to_bf16)
    need_gpu()
    return Command(sim.folder, BUILD / "tcc", "--device", "cuda", "--tune", "off"), by_cudnn


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_error_is_at_most_twice_the_peers(rivals, name):
    (command, peer), (scale, causal, shared) = rivals, SPELLINGS[name]
    random = np.random.default_rng(0)
    q, k, v = (to_bf16(random.normal(size=(1, heads, M, D))) for heads in (H, shared, shared))
    np.savez("in.npz", q=q.astype("f4"), k=k.astype("f4"), v=v.astype("f4"))
    sizes = (f"-DH={H}", f"-DG={shared}", f"-DM={M}")
    report = command.json(ATTENTIONS[name][1], *sizes, "-i", "in.npz", "-o", "o=o.npy")
    assert [kernel["kind"] for kernel in report["kernels"]] == ["attention"]
    truth = in_f64(q, k, v, scale, causal)
    ours, theirs = np.load("o.npy"), peer(q, k, v, scale, causal)
    assert np.linalg.norm(ours - truth) <= 2 * np.linalg.norm(theirs - truth)
