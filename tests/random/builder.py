"""What the generators share: a program that grows by random statements over the tensors that it has."""

import itertools
import math
import random
import re
from dataclasses import dataclass

from tests.random import forms


@dataclass(frozen=True)
class Extent:
    text: str
    value: int


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple
    element: str = "f64"

    @property
    def type(self):
        return self.element + brackets(extent.text for extent in self.shape)

    @property
    def lengths(self):
        return tuple(extent.value for extent in self.shape)


def constant(value):
    return Extent(str(value), value)


def brackets(items):
    return f"[{text}]" if (text := ", ".join(items)) else ""


def binding(indices):
    return brackets(f"{name} < {extent.text}" for name, extent in indices.items())


def fill(form, **words):
    return "".join(words.get(letter, letter) for letter in form)


def volume(extents):
    return math.prod(extent.value for extent in extents)


def ends(count):
    """The values of an index at which a subscript can be at its least or greatest."""
    return {*range(count)[:8], *range(count)[-8:]}


class Builder:
    """A subclass sets `extents` and `bounded`, and says what a new tensor is in `declare` and `define`.

    In the text that `define` takes, `@` stands for the new tensor and a backtick for the operator `@`.
    """

    most_elements, most_terms = 5000, 100_000

    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.tensors, self.unread, self.statements = [], [], []
        self.index_names = (f"i{number}" for number in itertools.count())

    def total(self, tensor):
        indices = self.indices(tensor.shape)
        phase = " + ".join(["0.4", *(f"{place + 1.3} * {name}" for place, name in enumerate(indices))])
        element = tensor.name + brackets(indices)
        term = self.chance.choice((f"{element} * cos({phase})", f"sin({element} + {phase})", element))
        return f"sum{brackets(indices)}({term})" if indices else term

    # ---- Tensors

    def shape(self, ranks=(0, 1, 1, 2, 2, 2, 3)):
        while (
            volume(shape := tuple(self.chance.choices(self.extents, k=self.chance.choice(ranks))))
            > self.most_elements
        ):
            if min(extent.value for extent in self.extents) ** min(ranks) > self.most_elements:
                return (*shape[:1], *[constant(2)] * (len(shape) - 1))
        return shape

    def indices(self, shape):
        return {next(self.index_names): extent for extent in shape}

    def add(self, prefix, shape):
        tensor = Tensor(f"{prefix}{len(self.tensors)}", tuple(shape))
        self.tensors.append(tensor)
        self.unread.append(tensor)
        return tensor

    def append(self, shape, text):
        tensor = self.add("t", shape)
        self.statements.append((tensor, fill(text, **{"@": tensor.name, "`": "@"})))
        return tensor

    def readable(self):
        return self.tensors

    def use(self, tensor):
        self.unread = [other for other in self.unread if other != tensor]
        return tensor

    def pick(self, least_rank=0):
        fitting = [tensor for tensor in self.readable() if len(tensor.shape) >= least_rank]
        fitting += [tensor for tensor in self.unread if tensor in fitting] * 2
        return self.use(self.chance.choice(fitting)) if fitting else self.shaped(self.shape((least_rank,)))

    def shaped(self, shape):
        fitting = [tensor for tensor in self.readable() if tensor.shape == tuple(shape)]
        if fitting and self.chance.random() < 0.7:
            return self.use(self.chance.choice(fitting))
        return self.use(self.chance.choice((self.declare, self.elements))(shape))

    # ---- Elements

    def subscript(self, indices, extent):
        """Its text, and whether it can be out of range."""
        chance = self.chance
        alike = [name for name, other in indices.items() if other == extent]
        if alike and chance.random() < 0.6:
            return chance.choice(alike), False
        choices = indices or {"0": constant(1)}
        first, second = chance.choices(list(choices), k=2)
        form = chance.choice(
            chance.choice((forms.SUBSCRIPTS,) * 8 + (forms.DATA_SUBSCRIPTS, forms.DOUBTFUL_DATA_SUBSCRIPTS))
        )
        text = fill(form, I=first, J=second, D=extent.text)
        if form not in forms.SUBSCRIPTS or extent.value == 0:
            return text, form in forms.DOUBTFUL_DATA_SUBSCRIPTS or extent.value == 0
        position = eval(f"lambda I, J, D: {form}")
        pairs = itertools.product(ends(choices[first].value), ends(choices[second].value))
        return text, any(not 0 <= position(i, j, extent.value) < extent.value for i, j in pairs)

    def number(self):
        return "0.7"

    def read(self, indices):
        tensor, free = self.pick(), dict(indices)
        subscripts = []
        for extent in tensor.shape:
            subscripts.append(self.subscript(free or indices, extent))
            if self.chance.random() < 0.9:  # or it may be a diagonal
                free.pop(subscripts[-1][0], None)
        text = tensor.name + brackets(text for text, _ in subscripts)
        guards = [
            f"({at}) >= 0 and ({at}) < {extent.text}"
            for (at, misses), extent in zip(subscripts, tensor.shape, strict=True)
            if misses
        ]
        if not guards:
            return text
        fallback = (
            self.read(indices)
            if self.chance.random() < 0.3
            else self.chance.choice(("0", "0", self.number()))
        )
        return self.chance.choice(
            (f"({text} ?? {fallback})",) * 2 + (f"where({' and '.join(guards)}, {text}, {fallback})",)
        )

    def reduction(self, indices, depth):
        inner = self.indices(self.shape((1, 1, 1, 2)))
        if volume((indices | inner).values()) > self.most_terms:
            return self.read(indices)
        return self.reduce(indices, inner, depth)

    def reduce(self, indices, inner, depth):
        kind = self.chance.choice(("sum", "sum", "sum", "mean", "max", "min", "prod"))
        term = self.element(indices | inner, depth - 1)
        return f"{kind}{binding(inner)}({self.tame(kind, term, volume(inner.values()))})"

    def tame(self, kind, term, count):
        return f"1 + sin({term}) / {max(2, count // 3)}" if kind.endswith("prod") else term

    def element(self, indices, depth=2):
        roll = self.chance.random()
        if depth == 0 or roll < 0.15:
            return self.read(indices)
        if roll < 0.4:
            return self.reduction(indices, depth)
        if roll < 0.5 and indices:
            first, second = self.chance.choices(list(indices), k=2)
            condition = self.chance.choice(
                (f"{first} <= {second}", f"{first} % 2 == 0", f"ids[{first} % 7] % 2 == 0")
            )
            return (
                f"where({condition}, {self.element(indices, depth - 1)}, {self.element(indices, depth - 1)})"
            )
        return self.combine(lambda: self.element(indices, depth - 1))

    def operations(self):
        """Those of one operand, and those of two."""
        return forms.UNARY, forms.BINARY

    def combine(self, operand):
        form = self.chance.choice(self.chance.choice(self.operations()))
        return fill(form, **{mark: operand() for mark in "$#" if mark in form})

    # ---- Statements

    def elements(self, shape=None):
        indices = self.indices(self.shape() if shape is None else shape)
        value = self.element(indices, self.chance.choice((1, 2, 2)))
        return self.define_elements(indices, value)

    def define_elements(self, indices, value):
        return self.define(indices.values(), f"@{binding(indices)} = {value}")

    def scanned(self, kind, along, term):
        return f"cum{kind}[{along}]({term})"

    def scan(self):
        indices = self.indices(self.shape((1, 2, 2, 3)))
        along, kind = self.chance.choice(list(indices)), self.chance.choice(("sum", "prod", "max", "min"))
        term = self.element(indices, self.chance.choice((0, 1)))
        value = self.scanned(kind, along, self.tame(kind, term, indices[along].value))
        value = self.chance.choice((value, f"{value} * {self.read(indices)}"))
        self.define_elements(indices, value)

    def sort(self):
        indices = self.indices(self.shape((1, 2, 2, 3)))
        term = self.element(indices, self.chance.choice((0, 1)))
        self.define_elements(indices, f"sort[{self.chance.choice(list(indices))}]({term})")

    def broadcast(self):
        whole = self.pick()
        kept = whole.shape[self.chance.randint(0, len(whole.shape)) :]
        part = self.shaped([self.chance.choice((extent, extent, constant(1))) for extent in kept])
        left, right = self.chance.sample((whole.name, part.name), 2)
        self.define(
            whole.shape, "@ = " + fill(self.chance.choice(self.operations()[1]), **{"$": left, "#": right})
        )

    def product(self):
        left = self.pick(1)
        batch = left.shape[:-2] if self.chance.random() < 0.5 else ()
        columns = self.shape((0, 1, 1, 1)) if not batch else self.shape((1,))
        if columns and self.chance.random() < 0.4:
            right = f"transpose({self.shaped((*batch, *columns, left.shape[-1])).name})"
        else:
            right = self.shaped((*batch, left.shape[-1], *columns)).name
        self.define(
            (*left.shape[:-1], *columns),
            f"@ = {left.name} ` {right} / {math.isqrt(left.shape[-1].value) or 1}",
        )

    def convolve(self):
        image = self.shaped(self.shape((2,)))
        width, stride, dilation, padding = (self.chance.randint(low, 3) for low in (1, 1, 1, 0))
        kernel = self.shaped((*self.shape((1,)), constant(width), image.shape[1]))
        length = constant(
            max(1, (image.shape[0].value + 2 * padding - dilation * (width - 1) - 1) // stride + 1)
        )
        read = f"({image.name}[{stride} * p + {dilation} * r - {padding}, c] ?? 0)"
        self.define(
            (length, kernel.shape[0]),
            f"@[p < {length.text}, o] = mean[r, c]({read} * {kernel.name}[o, r, c])",
        )

    def rearrange(self):
        tensor = self.pick(self.chance.choice((1, 2)))
        name, shape = tensor.name, tensor.shape
        options = [
            (shape[1:], f"{name}[{place}]") for place in (f"{shape[0].text} - 1", f"at % {shape[0].text}")
        ]
        if len(shape) > 1:
            options.append(((*shape[:-2], shape[-1], shape[-2]), f"transpose({name})"))
            options.append(
                (shape[::-1], f"reshape({name}, {', '.join(extent.text for extent in shape[::-1])})")
            )
        if self.bounded not in shape:
            rows = self.chance.choice([count for count in range(1, 9) if volume(shape) % count == 0])
            options += [
                ((constant(rows), constant(volume(shape) // rows)), f"reshape({name}, {rows}, -1)")
            ] * 2
        shape, value = self.chance.choice(options)
        self.define(shape, f"@ = {value}", False if shape == tensor.shape else None)

    def rows(self):
        tensor = self.pick(1)
        self.define(tensor.shape, self.chance.choice(forms.ROW_FUNCTIONS).replace("$", tensor.name))

    def guard(self):
        tensor = self.pick(1)
        text = (
            f"r = {self.chance.choice(('sqrt', 'log'))}($ + 1); {self.chance.choice(forms.GUARDED_FUNCTIONS)}"
        )
        self.define(tensor.shape, text.replace("$", tensor.name))

    def update(self):
        self.update_of(self.pick(1), self.chance.random() < 0.5)

    def update_of(self, target, replaces):
        """Writes of `:=` never collide, since any of them might win."""
        if replaces:
            places = [self.distinct_places(extent) for extent in target.shape]
            indices = {name: extent for _, own in places for name, extent in own.items()}
            subscripts = [text for text, _ in places]
        else:
            indices = self.indices(self.shape((1, 1, 2)))
            drawn = [(*self.subscript(indices, extent), extent) for extent in target.shape]
            subscripts = [f"({text}) % {extent.text}" if misses else text for text, misses, extent in drawn]
        value = self.element(indices, 1)
        return self.define(
            target.shape, self.spell_update(target, indices, subscripts, ":=" if replaces else "+=", value)
        )

    def spell_update(self, target, indices, subscripts, operator, value):
        """The value is a tensor of its own, which gives the indices their ranges."""
        used = {
            name: extent
            for name, extent in indices.items()
            if any(name in re.findall(r"\w+", text) for text in subscripts)
        }
        summed = {name: extent for name, extent in indices.items() if name not in used}
        value = f"sum{binding(summed)}({value})" if summed else value
        lines = [f"@ = {target.name}", f"@{brackets(subscripts)} {operator} @_value{brackets(used)}"]
        if self.chance.random() < 0.3:
            lines[1] += f" * @{brackets(subscripts)}"
        return "; ".join([f"@_value{binding(used)} = {value}", *lines])

    def distinct_places(self, extent):
        name, half = next(self.index_names), constant((extent.value + 1) // 2)
        form, count = self.chance.choice(
            (
                *[("I + 0", extent), ("D - 1 - I", extent), ("(at + I) % D", half), ("2 * I", half)],
                *[(f"I + {extent.value // 2}", half), ("(I + 1) % D", half), ("0", None), ("at % D", None)],
            )
        )
        return fill(form, I=name, D=extent.text), {name: count} if count else {}

    def loop(self):
        start = self.pick(1)
        other = self.shaped(start.shape).name
        body = self.chance.choice(
            (
                f"@ = sin(@ * (l + 1)) + {other}",
                f"@ += tanh(@ * {other})",
                f"@[..., j] = (@[..., j - l] ?? 0.5) * cos({other}[..., j])",
                f"@ = softmax(@) + {other} * l",
            )
        )
        self.define(start.shape, f"@ = {start.name}; for l < {self.chance.randint(1, 3)} {{ {body} }}")

    def condition(self):
        """Of integers, so that rounding cannot change the branch."""
        known = ("1 < 2", '"a" == "b"', f"{self.chance.choice(self.extents).text} > 4")
        drawn = (
            "at % 2 == 0",
            "ids[0] < ids[1]",
            "any[i](ids[i] % 4 == 0)",
            "at % 3 != 0 and ids[at % 7] > 1",
        )
        return self.chance.choice(known + drawn * 2)

    def branch(self, start, depth):
        """It leaves `@` with its shape and type."""
        other = self.shaped(start.shape).name
        if depth and self.chance.random() < 0.25:
            return self.branches(start, depth - 1)
        return self.chance.choice(
            (
                f"@ = cast(sin(@) + {other}, @)",
                "@ = cast(softmax(@), @)",
                f"@[..., 0] := cos({other}[..., 0])",
                f"@[..., j] += tanh({other}[..., j]); @[..., at % dim(@, -1)] += @[..., 0]",
                f"for l < 2 {{ @ = cast(tanh(@ * {other}), @) }}",
                'require(all[i](ids[i] % 5 < 5 and ids[i] != 12345), "it holds")',
            )
        )

    def branches(self, start, depth):
        arms = [
            f"if {self.condition()} {{ {self.branch(start, depth)} }}"
            for _ in range(self.chance.randint(1, 2))
        ]
        if self.chance.random() < 0.4:  # never taken, and full of what must not count
            harm = self.chance.choice(
                (
                    "@[..., j] = @[..., j] * @[..., j + ids[at + 7] + 1]",
                    "@[..., dim(@, -1)] := 1",
                    "@[..., j] = cast(sum[k](log(-1 - abs(@[..., k])) * @[..., j]), @)",
                    'require(false, "never")',
                )
            )
            arms.insert(self.chance.randint(0, len(arms)), f"if at == 12345 {{ {harm} }}")
        arms += [f"{{ {self.branch(start, depth)} }}"] * self.chance.randint(0, 1)
        return " else ".join(arms)

    def choose(self):
        if volume((start := self.pick(1)).shape):
            self.define(start.shape, f"@ = {start.name} * 0.5; {self.branches(start, 1)}")
