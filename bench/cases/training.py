"""The parts of a transformer's training step."""

import functools
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from cases.case import EAGER, Case, by_fan_in, constant, near_one, with_gradients

sdpa = functional.scaled_dot_product_attention


def grouped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return sdpa(q, k, v, is_causal=True, enable_gqa=True)


def attention_with_dropout(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return sdpa(q, k, v, is_causal=True, dropout_p=0.1)


def llama_block(
    x: Tensor,
    n1: Tensor,
    n2: Tensor,
    wqkv: Tensor,
    wo: Tensor,
    wup: Tensor,
    wdown: Tensor,
    cosine: Tensor,
    sine: Tensor,
) -> Tensor:
    def rope(x: Tensor) -> Tensor:
        return x * cosine + torch.cat([-x[..., e // 2 :], x[..., : e // 2]], -1) * sine

    e = cosine.shape[1]
    heads = x.shape[2] // e
    shared = (len(wqkv) // e - heads) // 2
    qkv = functional.linear(functional.rms_norm(x, n1.shape, n1, 1e-6), wqkv)
    q, k, v = qkv.unflatten(2, (-1, e)).transpose(1, 2).split([heads, shared, shared], 1)
    r = x + functional.linear(grouped_attention(rope(q), rope(k), v).transpose(1, 2).flatten(2), wo)
    gate, up = functional.linear(functional.rms_norm(r, n2.shape, n2, 1e-6), wup).chunk(2, -1)
    return r + functional.linear(functional.silu(gate) * up, wdown)


def train_block(cosine: Tensor, sine: Tensor, dy: Tensor, **leaves: Tensor) -> Any:
    return with_gradients(functools.partial(llama_block, cosine=cosine, sine=sine), dy, *leaves.values())


def linear_ce(x: Tensor, w: Tensor, target: Tensor) -> tuple[Tensor, ...]:
    loss, back = torch.func.vjp(
        lambda x, w: functional.cross_entropy((x @ w.T).float(), target, ignore_index=-100), x, w
    )
    return (loss, *back(torch.ones_like(loss)))


def lora(x: Tensor, w: Tensor, a: Tensor, b: Tensor, dy: Tensor) -> Any:
    return with_gradients(lambda x, a, b: x @ w.T + 2 * (x @ a.T @ b.T), dy, x, a, b)


def muon(g: Tensor) -> Tensor:
    x = (g / (g.float().norm(dim=(1, 2), keepdim=True) + 1e-07)).bfloat16()
    for _ in range(5):
        a = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(a, a, a, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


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


BLOCK = Case(
    "ml_block_forward",
    "others",
    llama_block,
    tiny={"B": 2, "S": 8, "H": 4, "G": 2, "E": 8, "I": 24},
    recipes=dict.fromkeys(("n1", "n2"), near_one)
    | dict.fromkeys(("wqkv", "wo", "wup", "wdown"), by_fan_in)
    | {"cosine": lambda x, _: x.cos(), "sine": lambda x, _: x.sin()},
)
CASES = (
    Case(
        "ml_attn_train_gqa",
        "training",
        lambda q, dout, k, v: with_gradients(grouped_attention, dout, q, k, v),
        tiny={"B": 2, "H": 4, "G": 2, "S": 24, "D": 16},
        target=0.95,
        peers=EAGER,
    ),
    Case(
        "ml_attn_train_dropout",
        "training",
        lambda q, k, v, dout: with_gradients(attention_with_dropout, dout, q, k, v),
        tiny={"B": 2, "H": 2, "S": 48, "D": 16},
        target=1.0,
        peers=EAGER,
        tolerance=0.7,  # the two sides draw different masks, so only gross faults show
    ),
    Case(
        "ml_attn_f32",
        "training",
        lambda q, k, v: sdpa(q, k, v, is_causal=True),
        tiny={"B": 2, "H": 2, "S": 24, "D": 16},
        target=1.3,
        peers=EAGER,
    ),
    BLOCK,
    replace(BLOCK, name="ml_block_train", topic="training", reference=train_block, target=1.08),
    Case(
        "ml_linear_ce_train",
        "others",
        linear_ce,
        tiny={"T": 12, "D": 16, "V": 40},
        recipes={
            "w": by_fan_in,
            "target": lambda x, earlier: torch.randint(
                len(earlier["w"]), x.shape, device=x.device
            ).masked_fill(x > 1, -100),
        },
    ),
    Case(
        "ml_lora_train",
        "others",
        lora,
        tiny={"T": 8, "K": 16, "N": 16, "R": 4},
        recipes={"w": by_fan_in, "a": by_fan_in, "b": by_fan_in},
    ),
    Case("ml_muon", "others", muon, tiny={"L": 2, "M": 8, "N": 32}, tolerance=0.1),
    Case(
        "ml_embedding_backward",
        "training",
        embedding_backward,
        tiny={"T": 30, "D": 8, "V": 20},
        target=1.0,
        recipes={"ids": by_zipfs_law},
    ),
    Case(
        "ml_clip_adamw",
        "training",
        clip_adamw,
        tiny={"V": 10, "S": 4, "D": 4},
        target=1.2,
        source=CLIP_ADAMW,
        recipes={"step": constant(10)} | {f"v{n}": lambda x, _: x * x for n in TENSORS},
        peers=EAGER,
    ),
)
