"""Seeded random differentiable programs in f64, which use all of the language that has a derivative."""

import itertools
import math
import random
import re
from dataclasses import dataclass

# Each keeps its argument inside the domain, and its result of a moderate size.
UNARY = (
    *(f"{name}($)" for name in ("sin", "cos", "atan", "tanh", "erf", "abs", "relu", "sigmoid", "f64")),
    *(f"{name}($)" for name in ("silu", "softplus", "gelu", "gelu_tanh", "wave")),
    *(f"{name}(0.5 + $ ** 2)" for name in ("sqrt", "rsqrt", "log", "log2", "log1p")),
    *(f"{name}(sin($))" for name in ("exp", "exp2", "expm1", "tan", "sinh", "cosh")),
    *(f"{name}(0.9 * sin($))" for name in ("asin", "acos")),
    *(f"($ * {name}(0.7 * $ + 0.21))" for name in ("sign", "floor", "ceil", "round", "trunc")),
    *(
        "(-$)",
        "($ ** 2)",
        "(sin($) ** 3)",
        "((2 + sin($)) ** -2)",
        "((2 + sin($)) ** 1.7)",
        "(1.5 ** sin($))",
    ),
    *("($ ** 1)", "($ ** 0)", "(0.3 * $)", "($ / 3)", "(1 - $)", "clamp($, -0.6, 0.8)", "($ % 0.77)"),
)
BINARY = (
    *("($ + #)", "($ - #)", "($ * #)") * 3,
    *("($ / (2 + sin(#)))", "max($, #)", "min($, #)", "atan2($, 2 + sin(#))", "((2 + sin($)) ** sin(#))"),
    *("(($ + 0.13) % (2 + sin(#)))", "($ * (($ + 0.13) // (2 + sin(#))))", "blend($, #)"),
    *("where($ > 0.11, sqrt($), #)", "where($ < 0.23, #, log($))", "where($ > 0.31 and # < 0.53, $, -#)"),
)
FUNCTIONS = """def wave(v, k = 2) = v * cos(k * v)
def blend(a, b) { s = sigmoid(a); return s * a + (1 - s) * b }
def split(v[..., N]) { m[...] = mean[j](v[..., j]); c[..., j] = v[..., j] - m[...]; return c, m }"""

# Of the indices I and J, for a dimension D.
SUBSCRIPTS = (
    *("I + 1", "I - 1", "2 * I", "2 * I + 1", "3 * I - 2", "D - 1 - I", "D - 2 * I", "0", "D - 1"),
    *("I + J", "I + J - 1", "I - J", "2 * I + J", "2 * I + 3 * J - 1", "3 * I + J", "D - 1 - I - J"),
    *("I // 2", "(I + 1) // 3", "(I - 1) // 2", "(I + J) // 2", "I % 2", "(I + 2) % D", "(I - J) % D"),
    *("I // 2 * 2", "I % 2 + 2 * J", "I * J", "I ^ 1", "min(I, D - 1)", "max(I - 1, 0)", "abs(I - J)"),
)
DATA_SUBSCRIPTS = ("ids[I % 7] % D", "(ids[I % 7] + J) % D", "(at + I) % D", "at % D")
DOUBTFUL_DATA_SUBSCRIPTS = ("ids[I % 7] % (D + 2) - 1", "at % 3 + I - 1")

# Each defines @ along the last dimension of $.
ROW_FUNCTIONS = (
    *("@ = softmax($)", "@ = log_softmax($)", "@ = softmax(0.3 * $) * $", "@ = layer_norm($, 1.5, $, 0.1)"),
    "@ = rms_norm($, $, eps = 0.1)",
    "@[..., j] = exp($[..., j] - logsumexp($)[...])",
    "@[..., j] = exp(sin($[..., j])) / sum[k](exp(sin($[..., k])))",
    "m[...] = max[j]($[..., j]); e[..., j] = exp($[..., j] - m[...])\n"
    "@[..., j] = e[..., j] / sum[k](e[..., k])",
    "m[...] = max[j]($[..., j]); @[..., j] = exp($[..., j] - m[...]) / (1 + sum[k](exp($[..., k] - m[...])))",
    "m[...] = max[j]($[..., j]); e[..., j] = exp($[..., j] - m[...])\n"
    "@[..., j] = e[..., j] / sum[k](e[..., k]) + e[..., j]",
    "m[...] = max[j]($[..., j]); @[..., j] = $[..., j] * log(sum[k](exp($[..., k] - m[...])))",
    "m[...] = max[j]($[..., j]); @[..., j] = $[..., j] + 2 * m[...] + log(sum[k](exp($[..., k] - m[...])))",
    "e[..., j] = where(j % 3 != 1, $[..., j], -inf); @ = softmax(e)",
    "c, m = split($); @[..., j] = c[..., j] * sin(m[...])",
    "@[..., j] = $[..., j] * $[..., argmax[k]($[..., k])]",
)

# Likewise, but by way of `r`, which is NaN wherever $ is below -1. A `where` hides all that comes of that.
ROW_IS_SAFE = "low[...] = min[j]($[..., j]); @[..., j] = where(low[...] > -0.9, c[..., j], $[..., j])"
START_IS_SAFE = "low[..., j] = cummin[j]($[..., j]); @ = where(low > -0.9, c, $)"
GUARDED_FUNCTIONS = (
    "c = wave(r) * $; @ = where($ > -0.9, c, 0.3)",
    "c = r * r; @ = where($ > -0.9, c, 0) + where($ < -0.5, $, sin(c))",
    "@[..., j] = where(($[..., j - 1] ?? -1) > -0.9, r[..., j - 1] ?? 0, -$[..., j])",
    "@[..., j] = sum[k](where($[..., k] > -0.9, r[..., k] * $[..., j], 0))",
    "@[..., j] = $[..., j] * max[k](where($[..., k] > -0.9, r[..., k], 0))",
    "c = r; c[..., 0] += sin(r[..., 0]); @ = where($ > -0.9, c * c, $)",
    "c[..., j] = r[..., (j + at) % dim(r, -1)] * r[..., j]; " + ROW_IS_SAFE,
    *(f"c = {call}; {ROW_IS_SAFE}" for call in ("softmax(r)", "layer_norm(r, 2, 0, 0.1)")),
    *(f"c[..., j] = r[..., j] * {kind}[k](cos(r[..., k])); {ROW_IS_SAFE}" for kind in ("sum", "prod", "max")),
    *(f"c[..., j] = cum{kind}[j](cos(r[..., j])); {START_IS_SAFE}" for kind in ("sum", "prod", "max")),
)

SMALL, LARGE = (1, 2, 2, 3, 3, 4, 4, 5, 6), (1, 2, 3, 4, 8, 16, 33, 40, 64, 67)
MOST_ELEMENTS, MOST_TERMS = 5000, 100_000
SHARE_OF_VARIABLES = 0.4  # among intermediates


@dataclass(frozen=True)
class Extent:
    text: str
    value: int


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple

    @property
    def type(self):
        return "f64" + brackets(extent.text for extent in self.shape)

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


class RandomGradient:
    """`variables` are those that the loss is differentiated by."""

    def __init__(self, seed, lengths=SMALL):
        self.chance = chance = random.Random(seed)
        self.inputs, self.tensors, self.unread, self.variables, self.statements = [], [], [], [], []
        self.index_names = (f"i{number}" for number in itertools.count())
        self.extents = [constant(chance.choice(lengths)) for _ in range(3)]
        self.bounded = Extent("T", chance.choice(lengths)) if chance.random() < 0.25 else None
        self.extents += [self.bounded] * 2 if self.bounded else []
        self.bound = self.bounded.value + chance.choice((0, 1, 3)) if self.bounded else None
        for _ in range(chance.choice((1, 1, 2, 3))):
            self.declare(self.shape())
        self.grow(chance.choice((1, 1, 2, 3, 4)))
        if chance.random() < 0.25:
            self.differentiate_again()

    def program(self, offset=""):
        """An `offset` keeps a gradient that cancels to zero from being judged by its rounding errors."""
        outputs = [f"output d_{tensor.name} = grad(loss, {tensor.name}){offset}" for tensor in self.variables]
        return self.text([text for _, text in self.statements] + outputs)

    def shifted_program(self):
        """It gives the loss with the input `shift_NAME` added to each variable."""
        lines = [f"input shift_{tensor.name}: {tensor.type}" for tensor in self.variables]
        for tensor, text in [(tensor, "") for tensor in self.inputs] + self.statements:
            lines += [text, f"{tensor.name} += shift_{tensor.name}"] if tensor in self.variables else [text]
        return self.text(lines)

    def sizes(self):
        return f"T={self.bounded.value}" if self.bounded else ""

    def text(self, lines):
        head = [FUNCTIONS, "input ids: i32[7]; input at: i32"] + [f"size T <= {self.bound}"] * bool(
            self.bounded
        )
        head += [f"input {tensor.name}: {tensor.type}" for tensor in self.inputs]
        return "\n".join([*head, *filter(None, lines), "output loss"])

    def grow(self, count):
        kinds = [self.elements] * 5 + [self.update] * 2 + [self.guard]
        kinds += [
            self.scan,
            self.broadcast,
            self.product,
            self.convolve,
            self.rearrange,
            self.rows,
            self.loop,
        ]
        for _ in range(count):
            self.chance.choice(kinds)()
        terms = [self.total(tensor) for tensor in self.unread]
        self.unread = []
        self.statements.append((None, "loss = " + " + ".join(terms)))

    def differentiate_again(self):
        """Only by inputs, since it is not defined which intermediates a gradient is computed from."""
        for tensor in self.chance.sample(self.variables, min(2, len(self.variables))):
            self.define(tensor.shape, f"@ = grad(loss, {tensor.name})")
        self.grow(self.chance.choice((0, 0, 1)))
        self.variables = list(self.inputs)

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
            > MOST_ELEMENTS
        ):
            if min(extent.value for extent in self.extents) ** min(ranks) > MOST_ELEMENTS:
                return (*shape[:1], *[constant(2)] * (len(shape) - 1))
        return shape

    def indices(self, shape):
        return {next(self.index_names): extent for extent in shape}

    def add(self, prefix, shape):
        tensor = Tensor(f"{prefix}{len(self.tensors)}", tuple(shape))
        self.tensors.append(tensor)
        self.unread.append(tensor)
        return tensor

    def declare(self, shape):
        tensor = self.add("x", shape)
        self.inputs.append(tensor)
        self.variables.append(tensor)
        return tensor

    def define(self, shape, text, varies=None):
        """`@` stands for the new tensor, and `~` for the operator."""
        tensor = self.add("t", shape)
        self.statements.append((tensor, fill(text, **{"@": tensor.name, "~": "@"})))
        if self.chance.random() < SHARE_OF_VARIABLES if varies is None else varies:
            self.variables.append(tensor)
        return tensor

    def use(self, tensor):
        self.unread = [other for other in self.unread if other != tensor]
        return tensor

    def pick(self, least_rank=0):
        fitting = [tensor for tensor in self.tensors if len(tensor.shape) >= least_rank]
        fitting += [tensor for tensor in self.unread if tensor in fitting] * 2
        return self.use(self.chance.choice(fitting)) if fitting else self.shaped(self.shape((least_rank,)))

    def shaped(self, shape):
        fitting = [tensor for tensor in self.tensors if tensor.shape == tuple(shape)]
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
        form = chance.choice(chance.choice((SUBSCRIPTS,) * 8 + (DATA_SUBSCRIPTS, DOUBTFUL_DATA_SUBSCRIPTS)))
        text = fill(form, I=first, J=second, D=extent.text)
        if form not in SUBSCRIPTS:
            return text, form in DOUBTFUL_DATA_SUBSCRIPTS
        position = eval(f"lambda I, J, D: {form}")
        pairs = itertools.product(range(choices[first].value), range(choices[second].value))
        return text, any(not 0 <= position(i, j, extent.value) < extent.value for i, j in pairs)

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
        fallback = self.read(indices) if self.chance.random() < 0.3 else self.chance.choice(("0", "0", "0.7"))
        return self.chance.choice(
            (f"({text} ?? {fallback})",) * 2 + (f"where({' and '.join(guards)}, {text}, {fallback})",)
        )

    def reduction(self, indices, depth):
        inner = self.indices(self.shape((1, 1, 1, 2)))
        if volume((indices | inner).values()) > MOST_TERMS:
            return self.read(indices)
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

    def combine(self, operand):
        form = self.chance.choice(self.chance.choice((UNARY, BINARY)))
        return fill(form, **{mark: operand() for mark in "$#" if mark in form})

    # ---- Statements

    def elements(self, shape=None):
        indices = self.indices(self.shape() if shape is None else shape)
        value = self.element(indices, self.chance.choice((1, 2, 2)))
        return self.define_elements(indices, value)

    def define_elements(self, indices, value):
        """A variable must be neither mere numbers nor a second name for another value."""
        is_new = value.startswith(("sum", "mean", "prod", "cum")) and volume(indices.values()) > 1
        varies, first = self.chance.random() < SHARE_OF_VARIABLES, self.inputs[0]
        if volume(indices.values()) == 1 or (varies and not is_new):
            value += f" + 0.3 * {first.name}{brackets('0' for _ in first.shape)}"
        return self.define(indices.values(), f"@{binding(indices)} = {value}", varies)

    def scan(self):
        indices = self.indices(self.shape((1, 2, 2, 3)))
        along, kind = self.chance.choice(list(indices)), self.chance.choice(("sum", "prod", "max", "min"))
        term = self.element(indices, self.chance.choice((0, 1)))
        value = f"cum{kind}[{along}]({self.tame(kind, term, indices[along].value)})"
        value = self.chance.choice((value, f"{value} * {self.read(indices)}"))
        self.define_elements(indices, value)

    def broadcast(self):
        whole = self.pick()
        kept = whole.shape[self.chance.randint(0, len(whole.shape)) :]
        part = self.shaped([self.chance.choice((extent, extent, constant(1))) for extent in kept])
        left, right = self.chance.sample((whole.name, part.name), 2)
        self.define(whole.shape, "@ = " + fill(self.chance.choice(BINARY), **{"$": left, "#": right}))

    def product(self):
        left = self.pick(1)
        batch = left.shape[:-2] if self.chance.random() < 0.5 else ()
        columns = self.shape((0, 1, 1, 1)) if not batch else self.shape((1,))
        if columns and self.chance.random() < 0.4:
            right = f"transpose({self.shaped((*batch, *columns, left.shape[-1])).name})"
        else:
            right = self.shaped((*batch, left.shape[-1], *columns)).name
        self.define(
            (*left.shape[:-1], *columns), f"@ = {left.name} ~ {right} / {math.isqrt(left.shape[-1].value)}"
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
        forms = [
            (shape[1:], f"{name}[{place}]") for place in (f"{shape[0].text} - 1", f"at % {shape[0].text}")
        ]
        if len(shape) > 1:
            forms.append(((*shape[:-2], shape[-1], shape[-2]), f"transpose({name})"))
            forms.append(
                (shape[::-1], f"reshape({name}, {', '.join(extent.text for extent in shape[::-1])})")
            )
        if self.bounded not in shape:
            rows = self.chance.choice([count for count in range(1, 9) if volume(shape) % count == 0])
            forms += [((constant(rows), constant(volume(shape) // rows)), f"reshape({name}, {rows}, -1)")] * 2
        shape, value = self.chance.choice(forms)
        self.define(shape, f"@ = {value}", False if shape == tensor.shape else None)

    def rows(self):
        tensor = self.pick(1)
        self.define(tensor.shape, self.chance.choice(ROW_FUNCTIONS).replace("$", tensor.name))

    def guard(self):
        tensor = self.pick(1)
        text = f"r = {self.chance.choice(('sqrt', 'log'))}($ + 1); {self.chance.choice(GUARDED_FUNCTIONS)}"
        self.define(tensor.shape, text.replace("$", tensor.name))

    def update(self):
        """Writes of `:=` never collide, since any of them might win."""
        target, replaces = self.pick(1), self.chance.random() < 0.5
        if replaces:
            places = [self.distinct_places(extent) for extent in target.shape]
            indices = {name: extent for _, own in places for name, extent in own.items()}
            subscripts = [text for text, _ in places]
        else:
            indices = self.indices(self.shape((1, 1, 2)))
            drawn = [(*self.subscript(indices, extent), extent) for extent in target.shape]
            subscripts = [f"({text}) % {extent.text}" if misses else text for text, misses, extent in drawn]
        value = self.element(indices, 1)
        self.define(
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
