"""Translates nodes of a graph into the text of one program."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node

from .listing import Listing, Statement, definitions_for
from .operation import RULES, Operation
from .values import Order, Spec, Unsupported, Value, bare, size_of, size_text, spec_of, type_name


class Refusal(Exception):
    """A node cannot be written."""

    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason
        places = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        own = [place for place in places if not place[0].startswith(torch.__path__[0] + "/")] or places
        where = " at {}:{}".format(*own[-1]) if own else ""
        super().__init__(f"{node.target}{where}: {reason}")


@dataclass(frozen=True)
class Source:
    """A program but for the declarations of its sizes, and what each of its lines was written for."""

    lines: Sequence[Statement]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    symbols: Sequence[sympy.Symbol]

    def text(self, sizes: Sequence[str] = ()) -> str:
        """`sizes` has a relation for each symbol, such as "<= 64" or "= 8". They take the first line."""
        declared = ", ".join(
            f"{size_text(symbol)} {n}" for symbol, n in zip(self.symbols, sizes, strict=True)
        )
        first = f"size {declared}" if declared else "# Translated from PyTorch."
        return "\n".join([first, *(line.text for line in self.lines), ""])

    def origin_of(self, message: str) -> Any:
        """The node that a message of the compiler is about, or None."""
        place = re.search(r":(\d+):\d+: error", message)
        return (
            self.lines[int(place[1]) - 2].origin
            if place and 0 <= int(place[1]) - 2 < len(self.lines)
            else None
        )


def _plain(argument: Any) -> Any:
    if isinstance(argument, torch.SymBool):
        raise Unsupported("it takes a bool that may change")
    return size_of(argument)


def _arguments(node: Node) -> list[Any]:
    """All of them, in the order of the schema."""
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in rest)]


def _label(node: Node) -> str:
    """The path of the innermost module, which Dynamo spells as an expression."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = list(stack.values())[-1][0] if stack else ""
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"[LG]\['\w+'\]|\._modules|getattr", "", path).lower()))


class Translation:
    def __init__(self) -> None:
        self._listing = Listing()
        self._values: dict[Node, Any] = {}
        self._declarations: list[tuple[Value, Statement]] = []
        self._outputs: list[Value] = []
        self._symbols: set[sympy.Symbol] = set()
        self._draws = 0
        self.seed = self._declare(self._listing.new_name("seed", 0), Spec(torch.int64, ()), (), None, " = 0")

    def __contains__(self, node: Node) -> bool:
        return node in self._values

    def _note_symbols(self, sizes: Any) -> None:
        for size in torch.utils._pytree.tree_leaves(sizes):
            if isinstance(size, sympy.Expr):
                self._symbols |= size.free_symbols

    def _declare(self, name: str, spec: Spec, order: Order, origin: Any, default: str = "") -> Value:
        value = Value(spec.dtype, spec.shape, name, order)
        shape = f"[{', '.join(bare(size_text(n)) for n in value.stored_shape)}]" if spec.rank else ""
        text = f"input {name}: {type_name(spec.dtype)}{shape}{default}"
        self._declarations.append((value, Statement(name, text, origin)))
        self._note_symbols(spec.shape)
        return value

    def add_input(self, node: Node, wish: str, order: Order) -> Value:
        spec = spec_of(node.meta["val"])
        value = self._declare(self._listing.new_name(wish, spec.rank), spec, order, node)
        self._values[node] = value
        return value

    def add_weight(self, node: Node, key: str) -> str:
        """It is that tensor of the group `model`. Gives how the program spells it."""
        parts = (
            f".{part}" if re.fullmatch(r"[A-Za-z_]\w*", part) else _quoted(part) for part in key.split(".")
        )
        spec, name = spec_of(node.meta["val"]), "model" + "".join(parts)
        self._values[node] = Value(spec.dtype, spec.shape, name, spec.row_major)
        return name

    def _draw_seed(self) -> str:
        self._draws += 1
        return f"{self.seed.name} * 65536 + {self._draws}"

    def _operation(self, node: Node, kind: str, label: str) -> Operation:
        examples = node.meta.get("val")
        examples = examples if isinstance(examples, (list, tuple)) else [examples]
        specs = tuple(spec_of(each) if isinstance(each, torch.Tensor) else None for each in examples)
        self._note_symbols([each.shape for each in specs if each])
        return Operation(self._listing, node, label, kind, specs, self._draw_seed)

    def _argument(self, node: Node) -> Any:
        return self._values[node] if node in self._values else _plain(node.meta["val"])

    def add(self, node: Node) -> None:
        """Its tensor operands must have been added."""
        if node.target is operator.getitem:
            self._values[node] = self._values[node.args[0]][node.args[1]]
            return
        try:
            if node.target not in RULES:
                raise Unsupported("the translator has no rule for it")
            arguments = torch.fx.node.map_arg(_arguments(node), self._argument)
            self._note_symbols(arguments)
            op = self._operation(node, node.target.overloadpacket.__name__.strip("_"), _label(node))
            self._values[node] = RULES[node.target](op, *arguments)
        except Unsupported as error:
            raise Refusal(node, str(error)) from None

    def add_output(self, node: Node, order: Order, wish: str | None = None) -> None:
        """Without a wish it keeps its name, unless that is already an input's or an output's."""
        op = self._operation(node, wish or "result", "")
        x = op.arranged(self._values[node], order)
        taken = [*self._outputs, *(each for each, _ in self._declarations)]
        if wish or any(each.name == x.name for each in taken):
            x = op.assign(x.name, x, x.order)
        self._outputs.append(x)

    def finish(self, *, keeps_inputs: bool = False) -> Source:
        names = [x.name for x in self._outputs]
        statements, words = self._listing.needed_for(names)
        inputs = [
            (x, line)
            for x, line in self._declarations
            if x.name in words or (keeps_inputs and x is not self.seed)
        ]
        sections: list[Sequence[Statement]] = [
            [*(line for _, line in inputs), *_remarks(["weights model.*"] if "model" in words else [])],
            _remarks(definitions_for(statements)),
            statements,
            _remarks([f"output {', '.join(names)}"]),
        ]
        lines = [line for section in sections if section for line in [*_remarks([""]), *section]]
        return Source(lines, [x for x, _ in inputs], self._outputs, sorted(self._symbols, key=str))


def _quoted(part: str) -> str:
    is_number = part.isdecimal() and str(int(part)) == part
    return f"[{part}]" if is_number else '["{}"]'.format(part.replace('"', '""'))


def _remarks(texts: Sequence[str]) -> list[Statement]:
    """Lines that no node stands behind."""
    return [Statement("", text, None) for text in texts]


def is_tensor(node: Node) -> bool:
    """Or several of them. The rest are numbers, which become a part of the text, or have no value."""
    examples = node.meta.get("val")
    return any(
        isinstance(x, torch.Tensor) for x in (examples if isinstance(examples, (list, tuple)) else [examples])
    )
