"""Twelve models of transformers, timm and torchvision, with random weights, at full size or tiny."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

_TINY_TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


@dataclass(frozen=True)
class Case:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]

    def to(self, device: str, dtype: torch.dtype) -> "Case":
        """Images and filters have their channels last, which suits both compilers."""
        inputs = {
            name: x.to(device, dtype if x.is_floating_point() else x.dtype) for name, x in self.inputs.items()
        }
        last = {
            name: x.contiguous(memory_format=torch.channels_last)
            for name, x in inputs.items()
            if x.dim() == 4
        }
        return Case(self.module.to(device, dtype, memory_format=torch.channels_last), inputs | last)


def first(result: Any) -> torch.Tensor:
    """The logits, or the hidden states."""
    return result if isinstance(result, torch.Tensor) else result[0]


def _transformer(kind: str, config: str, **settings: Any) -> Any:
    import transformers

    made = getattr(transformers, config)(**settings)
    made.use_cache = False
    return getattr(transformers, kind)(made)


def _tokens(tiny: bool, batch: int, length: int) -> torch.Tensor:
    return torch.randint(3, 64, (2, 8) if tiny else (batch, length))


def _images(tiny: bool) -> dict[str, torch.Tensor]:
    return {"x": torch.randn((2, 3, 32, 32) if tiny else (32, 3, 224, 224))}


def bert(tiny: bool) -> Case:
    small = {**_TINY_TEXT, "intermediate_size": 64}
    module = _transformer("BertForMaskedLM", "BertConfig", **(small if tiny else {}))
    tokens = _tokens(tiny, 16, 512)
    lengths = torch.randint(2, tokens.shape[1], (len(tokens), 1))
    return Case(
        module, {"input_ids": tokens, "attention_mask": (torch.arange(tokens.shape[1]) < lengths).long()}
    )


def distilbert(tiny: bool) -> Case:
    small = {"vocab_size": 64, "dim": 32, "n_layers": 1, "n_heads": 2, "hidden_dim": 64}
    module = _transformer(
        "DistilBertForSequenceClassification", "DistilBertConfig", **(small if tiny else {})
    )
    return Case(module, {"input_ids": _tokens(tiny, 32, 256)})


def gpt2(tiny: bool) -> Case:
    small = {"vocab_size": 64, "n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    module = _transformer("GPT2LMHeadModel", "GPT2Config", **(small if tiny else {}))
    return Case(module, {"input_ids": _tokens(tiny, 8, 1024)})


def _decoder(tiny: bool, layers: int, hidden: int) -> dict[str, int]:
    if tiny:
        return {**_TINY_TEXT, "intermediate_size": 64, "num_key_value_heads": 1}
    sizes = {"hidden_size": 2048, "intermediate_size": hidden, "num_hidden_layers": layers}
    return {**sizes, "num_attention_heads": 32, "num_key_value_heads": 8}


def llama(tiny: bool) -> Case:
    module = _transformer("LlamaForCausalLM", "LlamaConfig", **_decoder(tiny, 16, 8192))
    return Case(module, {"input_ids": _tokens(tiny, 4, 1024)})


def mixtral(tiny: bool) -> Case:
    module = _transformer("MixtralForCausalLM", "MixtralConfig", **_decoder(tiny, 4, 4096))
    return Case(module, {"input_ids": _tokens(tiny, 4, 1024)})


def t5(tiny: bool) -> Case:
    small = {"vocab_size": 64, "d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}
    module = _transformer("T5ForConditionalGeneration", "T5Config", **(small if tiny else {}))
    return Case(module, {"input_ids": _tokens(tiny, 16, 512), "decoder_input_ids": _tokens(tiny, 16, 128)})


def whisper(tiny: bool) -> Case:
    sides = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    small = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sides.items()}
    small |= {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    small |= {"vocab_size": 64, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 8}
    module = _transformer("WhisperForConditionalGeneration", "WhisperConfig", **(small if tiny else {}))
    sound = torch.randn((2, 8, 16) if tiny else (16, 80, 3000))
    return Case(module, {"input_features": sound, "decoder_input_ids": _tokens(tiny, 16, 128)})


def _from_timm(name: str, tiny: bool, **small: Any) -> Case:
    import timm

    return Case(timm.create_model(name, **({**small, "num_classes": 10} if tiny else {})), _images(tiny))


def vit(tiny: bool) -> Case:
    return _from_timm("vit_base_patch16_224", tiny, img_size=32, embed_dim=32, depth=1, num_heads=2)


def swin(tiny: bool) -> Case:
    small = {"img_size": 32, "window_size": 4, "embed_dim": 16, "depths": (2, 1), "num_heads": (1, 2)}
    return _from_timm("swin_tiny_patch4_window7_224", tiny, **small)


def convnext(tiny: bool) -> Case:
    return _from_timm("convnext_tiny", tiny, depths=(1, 1, 1, 1), dims=(8, 8, 16, 16), ls_init_value=1.0)


def resnet(tiny: bool) -> Case:
    from torchvision.models import resnet

    small = {"num_classes": 10, "width_per_group": 4}
    depths = [1, 1, 1, 1] if tiny else [3, 4, 6, 3]
    return Case(resnet.ResNet(resnet.Bottleneck, depths, **(small if tiny else {})), _images(tiny))


def efficientnet(tiny: bool) -> Case:
    from torchvision.models import efficientnet

    blocks = [efficientnet.MBConvConfig(1, 3, 1, 8, 8, 1), efficientnet.MBConvConfig(4, 5, 2, 8, 16, 2)]
    module = (
        efficientnet.EfficientNet(blocks, 0.2, num_classes=10) if tiny else efficientnet.efficientnet_b0()
    )
    return Case(module, _images(tiny))


MODELS: dict[str, Callable[[bool], Case]] = {
    each.__name__: each
    for each in (
        bert,
        distilbert,
        gpt2,
        llama,
        mixtral,
        t5,
        whisper,
        vit,
        swin,
        convnext,
        resnet,
        efficientnet,
    )
}
