"""Writes a PyTorch module as a program and its weights."""

import json
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from ._aten import attention, decompositions
from ._aten.operation import RULES
from ._aten.translation import Refusal, Source, Translation, is_tensor
from ._aten.values import Unsupported, type_name
from ._errors import ProgramError, UsageError
from ._handle import Handle, Options, PathLike, encode


def _trace(
    module: torch.nn.Module, arguments: Sequence[Any], keywords: Mapping[str, Any], dynamic: Any
) -> Any:
    table = {**torch.export.default_decompositions(), **decompositions.table()}
    table = {each: function for each, function in table.items() if each not in RULES}
    with torch.no_grad():
        exported = torch.export.export(module, tuple(arguments), dict(keywords), dynamic_shapes=dynamic)
        attention.keep_whole(exported.graph_module)
        return exported.run_decompositions(table)


def _output_names(exported: Any) -> list[str]:
    """The keys and fields that lead to each."""
    structure = exported.call_spec.out_spec
    results = torch.utils._pytree.tree_unflatten(range(structure.num_leaves), structure)
    paths = [
        torch.utils._pytree.keystr(path) for path, _ in torch.utils._pytree.tree_leaves_with_path(results)
    ]
    return [path if re.search("[A-Za-z]", path) else f"y{path}" for path in paths]


def _add_inputs(translation: Translation, exported: Any) -> dict[str, tuple[str, torch.Tensor]]:
    """Gives the key and the tensor of each weight, by how the program spells it."""
    tensors, weights = {**exported.state_dict, **exported.constants}, {}
    for node, spec in zip(
        exported.graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True
    ):
        try:
            if spec.target in tensors and node.users:
                weights[translation.add_weight(node, spec.target)] = spec.target, tensors[spec.target]
            elif spec.kind == InputKind.USER_INPUT and is_tensor(node):
                translation.add_input(node, node.name, tuple(range(node.meta["val"].dim())))
        except Unsupported as error:
            raise Refusal(node, str(error)) from None
    return weights


def _add_outputs(translation: Translation, exported: Any) -> None:
    for spec in exported.graph_signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise UsageError(
                f"the module changes `{spec.target}`, which cannot be exported\nhint: call `eval()` first"
            )
    for node, name in zip(exported.graph.output_node().args[0], _output_names(exported), strict=True):
        if isinstance(node, Node) and is_tensor(node):
            translation.add_output(node, tuple(range(node.meta["val"].dim())), name)


def _bounds(source: Source, exported: Any) -> list[str]:
    uppers = [exported.range_constraints[symbol].upper for symbol in source.symbols]
    if not all(upper.is_Integer for upper in uppers):
        raise UsageError(
            "a dynamic size needs a bound\nhint: give one, as in `torch.export.Dim('batch', max=64)`"
        )
    return [f"<= {upper}" for upper in uppers]


def _write_safetensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    """The widest come first, so that all are aligned."""
    tensors = dict(sorted(tensors.items(), key=lambda item: -item[1].element_size()))
    header, end = {}, 0
    for key, x in tensors.items():
        start, end = end, end + x.numel() * x.element_size()
        header[key] = {"dtype": type_name(x.dtype).upper(), "shape": [*x.shape], "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for x in tensors.values():
            file.write(x.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)


def _check(source: Source, folder: Path, has_weights: bool) -> None:
    program = Handle(Options("cpu", "off"), "tx_compile_file", encode(folder / "model.tx"))
    if has_weights:
        program.call("tx_bind_file", b"model", encode(folder / "model.safetensors"))
    try:
        program.listing("output")
    except ProgramError as error:
        node = source.origin_of(str(error))
        raise Refusal(node, str(error)) if node else error from None


def _write(exported: Any, folder: Path) -> None:
    translation = Translation()
    weights = _add_inputs(translation, exported)
    for node in exported.graph.nodes:
        if node.op == "call_function" and is_tensor(node):
            translation.add(node)
    _add_outputs(translation, exported)
    source = translation.finish(keeps_inputs=True)
    text = source.text(_bounds(source, exported))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tx").write_text(text)
    used = dict(entry for spelling, entry in weights.items() if spelling in text)
    _write_safetensors(folder / "model.safetensors", used)
    _check(source, folder, bool(used))


def export(
    module: torch.nn.Module,
    arguments: Sequence[Any],
    folder: PathLike,
    keywords: Mapping[str, Any],
    dynamic: Any,
) -> None:
    try:
        _write(_trace(module, arguments, keywords, dynamic), Path(folder))
    except Refusal as refusal:
        raise UsageError(f"cannot export {refusal}") from None
