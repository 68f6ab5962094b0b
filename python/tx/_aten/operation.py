"""One operator of a graph, as its rule sees it; and the table of rules."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from .listing import Listing, Statement
from .values import Index, Order, Shape, Spec, Value, bare, indices, order_after_reshape, size_text

Element = Callable[[list[Index]], str]
Rule = Callable[..., Any]  # takes an Operation and the operator's arguments, all in the order of its schema

RULES: dict[Any, Rule] = {}


def overloads(name: str) -> list[Any]:
    """Of "add.Tensor", "tx::attention", or all of "add" that are pure. A release may lack some."""
    space, _, name = name.rpartition("::")
    stem, _, overload = name.partition(".")
    packet = getattr(getattr(torch.ops, space or "aten"), stem, None)
    found = [getattr(packet, each) for each in packet.overloads() if overload in ("", each)] if packet else []
    return [each for each in found if not each._schema.is_mutable]


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update({each: function for name in names for each in overloads(name)})
        return function

    return register


@dataclass(frozen=True)
class Operation:
    listing: Listing
    origin: Any  # the node
    label: str  # the module that it belongs to, or ""
    kind: str  # such as "addmm"
    results: tuple[Any, ...]  # a Spec for each that is a tensor
    draw_seed: Callable[[], str]

    @property
    def result(self) -> Spec:
        first: Spec = self.results[0]
        return first

    def _name(self, role: str, rank: int) -> str:
        is_first = self.label and not role and self.listing.is_free(self.label)
        return self.listing.new_name(self.label if is_first else f"{self.label}_{role or self.kind}", rank)

    def _add(self, target: str, text: str) -> None:
        self.listing.statements.append(Statement(target, text, self.origin))

    def assign(
        self, text: str, spec: Spec | None = None, order: Order | None = None, role: str = ""
    ) -> Value:
        """Names a whole tensor, by default the result."""
        spec = spec or self.result
        name = self._name(role, spec.rank)
        self._add(name, f"{name} = {bare(text)}")
        return Value(spec.dtype, spec.shape, name, order or spec.row_major)

    def define(
        self, element: Element, spec: Spec | None = None, order: Order | None = None, role: str = ""
    ) -> Value:
        """Defines a tensor element by element. `element` gets the indices in PyTorch's order."""
        spec = spec or self.result
        order = order or spec.row_major
        stored = indices(spec.shape[k] for k in order)
        text = element([stored[order.index(k)] for k in range(spec.rank)])
        if not stored:
            return self.assign(text, spec, role=role)
        name = self._name(role, spec.rank)
        self._add(name, f"{name}[{', '.join(each.binding for each in stored)}] = {bare(text)}")
        return Value(spec.dtype, spec.shape, name, order)

    def update(self, base: Value, at: Sequence[str], sign: str, text: str, over: Sequence[Index]) -> Value:
        """A copy of `base` with the elements `at` updated, for all values of the indices `over`."""
        copy = self.assign(base.name, base, base.order)
        left = copy.at(at)
        for index in over:
            left = re.sub(rf"(?<=[\[ ]){index}(?=[\],])", index.binding, left, count=1)
        self._add(copy.name, f"{left} {sign} {bare(text)}")
        return copy

    def arranged(self, x: Value, order: Order | None = None) -> Value:
        """With its dimensions stored in that order, by default PyTorch's."""
        order = order or x.row_major
        return x if x.order == order else self.define(x.at, x, order, "permuted")

    def reshaped(self, x: Value, shape: Shape) -> Value:
        if x.shape != shape:
            x = x.reshaped_from or x
        if x.shape == shape:
            return x
        order = order_after_reshape(x, shape)
        if order is None:
            x, order = self.arranged(x), tuple(range(len(shape)))
        text = ", ".join([x.name, *(bare(size_text(shape[k])) for k in order)])
        return replace(self.assign(f"reshape({text})", Spec(x.dtype, shape), order, "view"), reshaped_from=x)

    def gradients(
        self, forward: Callable[..., Value], operands: Sequence[Value], incoming: Value
    ) -> list[Value]:
        """What `incoming` sends back to each operand of `forward`, whose own value is seldom computed."""
        variables = [self.assign(f"stop_grad({x.name})", x, x.order, "operand") for x in operands]
        y, at = forward(*variables), indices(incoming.shape)
        terms = f"{y.at(at)} * {incoming.at(at)}"
        loss = self.assign(
            f"sum[{', '.join(at[k] for k in y.order)}]({terms})", Spec(y.dtype, ()), role="loss"
        )
        return [self.assign(f"grad({loss.name}, {x.name})", x, x.order, "grad") for x in variables]


def along_a_dimension(function: Rule) -> Rule:
    """For the rule of an operator that takes a scalar as a vector of one element."""

    @functools.wraps(function)
    def lifted(op: Operation, *arguments: Any) -> Any:
        vectors = [op.reshaped(x, (1,)) if isinstance(x, Value) and not x.rank else x for x in arguments]
        specs = tuple(Spec(each.dtype, each.shape or (1,)) for each in op.results)
        if arguments[0].rank and op.result.rank:
            specs = op.results
        found = function(replace(op, results=specs), *vectors)
        if isinstance(found, Value):
            return op.reshaped(found, op.result.shape)
        return [op.reshaped(x, spec.shape) for x, spec in zip(found, op.results, strict=True)]

    return lifted


def is_view(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema and not schema.is_mutable and any(each.alias_info for each in schema.returns))
