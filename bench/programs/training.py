"""The parts of a transformer's training step."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from programs.case import Case, by_fan_in, near_one, with_gradients

sdpa = functional.scaled_dot_product_attention


def grouped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return sdpa(q, k, v, is_causal=True, enable_gqa=True)


def attention_with_dropout(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return sdpa(q, k, v, is_causal=True, dropout_p=0.1)


def llama_block(cosine: Tensor, sine: Tensor, dy: Tensor, **leaves: Tensor) -> Any:
    e = cosine.shape[1]

    def rope(x: Tensor) -> Tensor:
        return x * cosine + torch.cat([-x[..., e // 2 :], x[..., : e // 2]], -1) * sine

    def block(
        x: Tensor, n1: Tensor, n2: Tensor, wqkv: Tensor, wo: Tensor, wup: Tensor, wdown: Tensor
    ) -> Tensor:
        heads = x.shape[2] // e
        shared = (len(wqkv) // e - heads) // 2
        qkv = functional.linear(functional.rms_norm(x, n1.shape, n1, 1e-6), wqkv)
        q, k, v = qkv.unflatten(2, (-1, e)).transpose(1, 2).split([heads, shared, shared], 1)
        r = x + functional.linear(grouped_attention(rope(q), rope(k), v).transpose(1, 2).flatten(2), wo)
        gate, up = functional.linear(functional.rms_norm(r, n2.shape, n2, 1e-6), wup).chunk(2, -1)
        return r + functional.linear(functional.silu(gate) * up, wdown)

    return with_gradients(block, dy, *leaves.values())


def embedding_backward(table: Tensor, ids: Tensor, dy: Tensor) -> Tensor:
    return torch.ops.aten.embedding_dense_backward(dy, ids, len(table), -1, False)


def by_zipfs_law(x: Tensor, earlier: dict[str, Tensor]) -> Tensor:
    return len(earlier["table"]) ** torch.rand_like(x) - 1


# GPT-2's 148 tensors, each declared and updated by itself.
LAYER_SHAPES = ["D", "D", "D, 3 * D", "3 * D", "D, D", "D", "D", "D", "D, 4 * D", "4 * D", "4 * D, D", "D"]
SHAPES = ["V, D", "S, D", "D", "D", *12 * LAYER_SHAPES]
TENSORS = range(len(SHAPES))
CLIP_ADAMW = "\n".join(
    [
        """size V = 50257, S = 1024, D = 768
input step: f32
def adamw(p, g, m, v, step) {
  m = 0.9 * m + 0.1 * g
  v = 0.95 * v + 0.05 * g * g
  return p * (1 - 3e-4 * 0.1) - 3e-4 * (m / (1 - 0.9 ** step)) / (sqrt(v / (1 - 0.95 ** step)) + 1e-8), m, v
}""",
        *(
            f"input g{n}: f32[{shape}]; state p{n}, m{n}, v{n}: f32[{shape}]"
            for n, shape in enumerate(SHAPES)
        ),
        "output norm = sqrt(" + " + ".join(f"sum[...](g{n}[...] ** 2)" for n in TENSORS) + ")",
        "clip = min(1, 1 / (norm + 1e-6))",
        *(f"p{n}, m{n}, v{n} = adamw(p{n}, g{n} * clip, m{n}, v{n}, step)" for n in TENSORS),
    ]
)


def clip_adamw(step: Tensor, **tensors: Tensor) -> Tensor:
    p, g, m, v = ([tensors[f"{letter}{n}"] for n in TENSORS] for letter in "pgmv")
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(g)))
    settings = {"lr": 3e-4, "beta1": 0.9, "beta2": 0.95, "weight_decay": 0.1, "eps": 1e-8}
    # The fused kernel divides by grad_scale, and writes the gradients back.
    scale = (norm + 1e-6).clamp_min(1)
    torch._fused_adamw_(
        p, g, m, v, [], [step] * len(p), **settings, amsgrad=False, maximize=False, grad_scale=scale
    )
    return norm


CASES = (
    Case(
        "ml_attn_train_gqa",
        "training",
        0.95,
        lambda q, dout, k, v: with_gradients(grouped_attention, dout, q, k, v),
        tiny={"B": 2, "H": 4, "G": 2, "S": 24, "D": 16},
        labels=("eager",),
    ),
    Case(
        "ml_attn_train_dropout",
        "training",
        1.0,
        lambda q, k, v, dout: with_gradients(attention_with_dropout, dout, q, k, v),
        tiny={"B": 2, "H": 2, "S": 48, "D": 16},
        labels=("eager",),
        tolerance=0.7,  # the two sides draw different masks, so only gross faults show
    ),
    Case(
        "ml_attn_f32",
        "training",
        1.3,
        lambda q, k, v: sdpa(q, k, v, is_causal=True),
        tiny={"B": 2, "H": 2, "S": 24, "D": 16},
        labels=("eager",),
    ),
    Case(
        "ml_block_train",
        "training",
        1.08,
        llama_block,
        tiny={"B": 2, "S": 8, "H": 4, "G": 2, "E": 8, "I": 24},
        recipes=dict.fromkeys(("n1", "n2"), near_one)
        | dict.fromkeys(("wqkv", "wo", "wup", "wdown"), by_fan_in)
        | {"cosine": lambda x, _: x.cos(), "sine": lambda x, _: x.sin()},
    ),
    Case(
        "ml_embedding_backward",
        "training",
        1.0,
        embedding_backward,
        tiny={"T": 30, "D": 8, "V": 20},
        recipes={"ids": by_zipfs_law},
    ),
    Case(
        "ml_clip_adamw",
        "training",
        1.2,
        clip_adamw,
        tiny={"V": 10, "S": 4, "D": 4},
        source=CLIP_ADAMW,
        recipes={"step": lambda x, _: x * 0 + 10} | {f"v{n}": lambda x, _: x * x for n in TENSORS},
        labels=("eager",),
    ),
)
