"""The back end of `torch.compile`: AOTAutograd gives ATen graphs, and each is cut into programs."""

import hashlib
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy

from ._aten import attention, decompositions
from ._errors import Note, UsageError
from ._handle import Options, PathLike, Tune
from ._partition import Partition


@dataclass(frozen=True)
class _Settings:
    fallback: bool = True
    explain: bool = False
    folder: PathLike | None = None
    device: str | None = None
    tune: Tune = "quick"
    tf32: bool = False
    cache_directory: PathLike | None = None

    def options(self, device: str) -> Options:
        return Options(self.device or device, self.tune, self.tf32, self.cache_directory, "translated.tx")


def _read_settings(options: Mapping[str, Any]) -> _Settings:
    known = [field.name for field in fields(_Settings)]
    for name in options:
        if name not in known:
            raise UsageError(f"the back end has no option `{name}`; it has {', '.join(known)}")
    return _Settings(**options)


def _input_names(module: GraphModule, traced: Sequence[str]) -> dict[Node, str]:
    """AOTAutograd numbers them, but says which of Dynamo's each one is."""
    descriptions = {node: node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder")}
    return {
        node: traced[each.idx]
        for node, each in descriptions.items()
        if type(each).__name__ == "PlainAOTInput"
    }


def _separate_passes(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """A seed is kept even under checkpointing, where PyTorch would keep the generator's whole state."""
    for node in joint.graph.find_nodes(op="call_function", target=torch.ops.tx.seed.default):
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return min_cut_rematerialization_partition(joint, *arguments, **keywords)


def _report(partition: Partition, settings: _Settings) -> None:
    if settings.folder is not None:
        Path(settings.folder).mkdir(parents=True, exist_ok=True)
        for segment in partition.segments:
            name = hashlib.sha256(segment.text.encode()).hexdigest()[:8]
            Path(settings.folder, f"{name}.tx").write_text(segment.text)
    listing = "".join(dict.fromkeys(f"\n  {refusal}" for refusal in partition.refusals.values()))
    if listing and not settings.fallback:
        raise UsageError(f"these operators cannot be translated, and `fallback` is False:{listing}")
    if listing and settings.explain:
        warnings.warn(f"these operators run in PyTorch:{listing}", Note, stacklevel=1)


def compile_graph(
    module: GraphModule, inputs: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    settings = _read_settings(options)
    placeholders = module.graph.find_nodes(op="placeholder")
    traced = [re.sub(r"(?i)^[lg]_(self_)?|(modules|parameters|buffers)_", "", x.name) for x in placeholders]

    def compile_aten(aten: GraphModule, _inputs: Sequence[Any]) -> Any:
        partition = Partition(aten, _input_names(aten, traced), settings.options)
        _report(partition, settings)
        return make_boxed_func(partition.module.forward)

    attention.keep_whole(module)
    compiler = aot_autograd(
        fw_compiler=compile_aten,
        decompositions=decompositions.table(),
        partition_fn=_separate_passes,
        keep_inference_input_mutations=False,
    )
    with sdpa_kernel(SDPBackend.MATH):  # for an attention within a function that Dynamo does not open
        compiled: Callable[..., Any] = compiler(module, inputs)
    return compiled
