"""Cuts an ATen graph into programs, and what PyTorch runs between them.

A view belongs to no program. It is written again in each one that reads it, and PyTorch makes it where
it needs it. So no view is copied, and results share memory just as they do in eager mode.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node

from ._aten.attention import new_seed
from ._aten.operation import RULES, is_view
from ._aten.translation import Refusal, Source, Translation, is_tensor
from ._aten.values import Unsupported, example_of, is_dense, order_of, size_of, spec_of
from ._errors import ProgramError
from ._handle import Options
from ._segment import Segment

_Place = tuple[Node, int | None]  # a number, or a dimension of a tensor
_CHECKS = (torch.ops.aten._assert_tensor_metadata.default,)  # tracing has already made them


def _examples(node: Node) -> list[torch.Tensor]:
    return [x for x in torch.utils._pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def _is_view(node: Node) -> bool:
    return is_view(node.args[0] if node.target is operator.getitem else node)


def _find_symbols(graph: Graph) -> dict[sympy.Symbol, _Place]:
    places: dict[sympy.Symbol, _Place] = {}
    for node in graph.find_nodes(op="placeholder"):
        example = node.meta.get("val")
        numbers = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
        for dimension, number in numbers:
            is_symbol = isinstance(number, torch.SymInt) and isinstance(size_of(number), sympy.Symbol)
            if is_symbol and number.node.hint is not None:
                places.setdefault(size_of(number), (node, dimension))
    return places


def _device_of(graph: Graph) -> torch.device:
    devices = (x.device for node in graph.nodes for x in _examples(node))
    return next((each for each in devices if each.type == "cuda"), torch.device("cpu"))


def _restride(tensor: torch.Tensor, strides: list[int]) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


class Partition:
    def __init__(
        self, module: GraphModule, names: Mapping[Node, str], options: Callable[[str], Options]
    ) -> None:
        self._module, self._names = module, names
        self._nodes = [node for node in module.graph.nodes if node.target not in _CHECKS]
        self._device, self._symbols = _device_of(module.graph), _find_symbols(module.graph)
        self._options = options(str(self._device))
        self.refusals: dict[Node, Refusal] = {}
        for node in self._nodes:
            if node.op == "call_function" and is_tensor(node) and node.target is not operator.getitem:
                reason = self._objection(node)
                if reason:
                    self.refusals[node] = Refusal(node, reason)
        if not self._attempt():
            self._try_each_node()
            while not self._attempt():
                pass

    def _objection(self, node: Node) -> str | None:
        """What can be told without writing it."""
        if node.target not in RULES:
            return "the translator has no rule for it"
        if not all("val" in each.meta for each in node.all_input_nodes):
            return "the shape of an operand is not known"
        operands = [x for each in node.all_input_nodes for x in _examples(each)]
        if any(
            x.device != self._device
            for x in [*_examples(node), *(x for x in operands if x.dim() or not x.is_cpu)]
        ):
            return f"a tensor is not on {self._device}"
        try:
            sizes = [n for x in [*_examples(node), *operands] for n in spec_of(x).shape]
        except Unsupported as error:
            return str(error)
        sizes += [size_of(each.meta.get("val")) for each in node.all_input_nodes]
        symbols = {symbol for n in sizes if isinstance(n, sympy.Expr) for symbol in n.free_symbols}
        return None if symbols <= self._symbols.keys() else "a size depends on data"

    def _try_each_node(self) -> None:
        """An attempt finds only one refusal, and takes as long as this."""
        for node in self._nodes:
            if self._is_translated(node) and node.target is not operator.getitem:
                try:
                    self._translate([node], [])
                except Refusal as refusal:
                    self.refusals[refusal.node] = refusal

    def _is_translated(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return self._is_translated(node.args[0])
        return node.op == "call_function" and is_tensor(node) and node not in self.refusals

    def _base(self, node: Node) -> Node:
        while _is_view(node) and self._is_translated(node):
            node = node.args[0]
        return node

    def _steps(self) -> list[Node | list[Node]]:
        """What PyTorch runs, and the nodes of each program, in order. A program ends as late as it can."""
        steps: list[Node | list[Node]] = []
        pending: dict[Node, None] = {}
        for node in self._nodes:
            if self._is_translated(node):
                if not _is_view(node):
                    pending[node] = None
            elif not _is_number(node):
                writes = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
                if pending and (writes or any(self._base(x) in pending for x in node.all_input_nodes)):
                    steps.append([*pending])
                    pending = {}
                steps.append(node)
        return steps

    def _attempt(self) -> bool:
        """False if it has found one more node that PyTorch must run."""
        self._graph, self.segments = Graph(), list[Segment]()
        self._made: dict[Node, Node] = {}
        try:
            for step in self._steps():
                if isinstance(step, list):
                    self._add_program(step)
                else:
                    self._in_pytorch(step)
        except Refusal as refusal:
            if refusal.node in self.refusals:
                raise
            self.refusals[refusal.node] = refusal
            return False
        self.module = GraphModule(self._module, self._graph)
        return True

    def _size(self, size: Any) -> Any:
        """From the graph's arguments, since the tensor that it was taken from may never be made."""
        if isinstance(size, int):
            return size
        symbols = sorted(size.free_symbols, key=str)
        if not isinstance(size, sympy.Symbol):
            return self._graph.call_function(_formula(size, symbols), tuple(map(self._size, symbols)))
        node, dimension = self._symbols[size]
        made = self._in_pytorch(node)
        return made if dimension is None else self._graph.call_method("size", (made, dimension))

    def _in_pytorch(self, node: Node) -> Any:
        if node not in self._made:
            example = node.meta.get("val")
            size = size_of(example) if _is_number(node) and not isinstance(example, torch.SymFloat) else None
            is_known = isinstance(size, int) or (
                isinstance(size, sympy.Expr) and size.free_symbols <= self._symbols.keys()
            )
            self._made[node] = self._size(size) if is_known else self._graph.node_copy(node, self._in_pytorch)
        return self._made[node]

    def _is_read_outside(self, node: Node, own: set[Node]) -> bool:
        return any(
            self._is_read_outside(user, own)
            if _is_view(user) and self._is_translated(user)
            else user not in own
            for user in node.users
            if user.target not in _CHECKS and not _is_number(user)
        )

    def _translate(self, nodes: list[Node], results: list[Node]) -> tuple[Source, dict[str, Node]]:
        translation, operands = Translation(), {}

        def add(node: Node) -> None:
            for x in node.all_input_nodes:
                if x in translation or not is_tensor(x):
                    continue
                if self._base(x) is not x:
                    add(x)
                else:
                    value = translation.add_input(x, self._names.get(x, x.name), order_of(x.meta["val"]))
                    operands[value.name] = x
            translation.add(node)

        for node in nodes:
            add(node)
        for node in results:
            translation.add_output(node, order_of(node.meta["val"]))
        return translation.finish(), operands

    def _segment(self, source: Source) -> Segment:
        places = (self._symbols[symbol] for symbol in source.symbols)
        sizes = (node.meta["val"] if k is None else node.meta["val"].shape[k] for node, k in places)
        try:
            return Segment(source, tuple(map(example_of, sizes)), self._device, self._options)
        except ProgramError as error:
            node = source.origin_of(str(error))
            if node is None or not self._is_translated(node):
                raise
            reason = str(error).splitlines()[0].partition("error: ")[2]
            raise Refusal(node.args[0] if node.target is operator.getitem else node, reason) from None

    def _add_program(self, nodes: list[Node]) -> None:
        own = set(nodes)
        results = [node for node in nodes if self._is_read_outside(node, own)]
        if not results:
            return
        source, operands = self._translate(nodes, results)
        self.segments.append(self._segment(source))
        call = self._graph.call_function
        inputs = [
            self._in_pytorch(operands[x.name]) if x.name in operands else call(new_seed, (self._device,))
            for x in source.inputs
        ]
        outputs = call(self.segments[-1], (tuple(map(self._size, source.symbols)), *inputs))
        for k, node in enumerate(results):
            self._made[node], example = call(operator.getitem, (outputs, k)), node.meta["val"]
            if not is_dense(example):  # views of it count on its strides
                strides = [self._size(size_of(each)) for each in example.stride()]
                self._made[node] = call(_restride, (self._made[node], strides))


def _is_number(node: Node) -> bool:
    """Whether it only computes with sizes. That is done where it is needed."""
    may_read_data = hasattr(node.target, "_schema") and not node.target.__name__.startswith("sym_")
    is_number = node.op == "call_function" and isinstance(
        node.meta.get("val"), (int, torch.SymInt, torch.SymFloat)
    )
    return is_number and not may_read_data


def _formula(size: sympy.Expr, symbols: list[sympy.Symbol]) -> Callable[..., int]:
    @functools.lru_cache(maxsize=1024)
    def evaluate(*values: int) -> int:
        return int(size.xreplace(dict(zip(symbols, values, strict=True))))

    return evaluate
