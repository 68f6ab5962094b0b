"""Seeded random programs over the whole language. The first line of each says how to run it."""

import contextlib
import itertools
import math
import re

import forms
from builder import Builder, Extent, binding, brackets, constant, fill, volume

REAL, INTEGER, BOOLEAN = "real", "integer", "boolean"
SHORT = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8)
TILES = (64, 64, 65, 67, 72, 127, 128, 129, 136)
MEDIUM = (9, 13, 16, 17, 24, 31, 32, 33, 40, *TILES)
LONG = (192, 255, 256, 257, 264, 513, 521, 1024, 1025, 1031, 2049, 4097, 8200)
MOST_WORK = 1 << 24
SHARE_OF_DENSE = 0.4  # programs whose types, shapes and statements suit the tensor cores


class TooLarge(Exception):
    pass


class RandomProgram(Builder):
    """`kind` is that of the value being written, and only tensors of that kind are read for it.

    An input's name says what data it gets (see inputs.py).
    """

    most_elements, most_terms = 40_000, 1 << 21

    def __init__(self, seed):
        super().__init__(seed)
        chance = self.chance
        self.kinds, self.kind, self.declarations, self.inputs, self.states = {}, REAL, [], [], []
        self.float, self.integer = chance.choice(forms.FLOATS), chance.choice(forms.INTEGERS)
        self.exact, self.wild = chance.random() < 0.5, chance.random() < 0.2
        ranges = (chance.choice((SHORT, MEDIUM)), MEDIUM, chance.choice((SHORT, MEDIUM, MEDIUM, LONG)))
        self.dense = chance.random() < SHARE_OF_DENSE
        if self.dense:
            self.float = chance.choice(("bf16", "bf16", "f16", self.float))
            self.integer = chance.choice(("i8", "i8", "u8"))
            ranges = (chance.choice((SHORT[1:], MEDIUM, TILES)), TILES, TILES + LONG[:6])
        self.extents = [constant(chance.choice(lengths)) for lengths in ranges]
        self.bounded = Extent("T", chance.choice(SHORT + MEDIUM)) if chance.random() < 0.2 else None
        self.extents += [self.bounded] * bool(self.bounded)
        self.work = 0
        for _ in range(chance.choice((1, 2, 2, 3, 3, 4, 5, 6))):
            with self.writing(chance.choice((REAL,) * 8 + (INTEGER,) * 3 + (BOOLEAN,))):
                chance.choice(self.kinds_of_statement())()
        while self.states:
            self.advance(self.states[0])

    def kinds_of_statement(self):
        kinds = [self.elements] * 4 + [self.rearrange, self.broadcast, self.overwrite]
        if self.kind != BOOLEAN:
            kinds += [self.contract, self.contract, self.product, self.scan, self.update, self.keep]
            kinds += [self.convolve, self.shift]
            kinds += [self.contract, self.product, self.product, self.convolve] * 3 * self.dense
        if self.kind == INTEGER:
            kinds += [self.unsigned]
        if self.kind == REAL:
            kinds += [self.rows, self.rows, self.attend, self.differentiate, self.differentiate]
            kinds += [self.loop, self.chance.choice((self.guard, self.product))]
            kinds += [self.attend, self.attend, self.broadcast, self.differentiate] * 4 * self.dense
        return kinds

    def text(self):
        chance = self.chance
        made = [tensor for tensor, _ in self.statements if tensor]
        outputs = [tensor.name for tensor in made if tensor in self.unread or chance.random() < 0.15]
        body = [text for _, text in self.statements] + [f"output {name}" for name in outputs]
        functions = [line for line in forms.FUNCTIONS.split("\n") if line[4:].split("(")[0] in "".join(body)]
        sizes = [f"size T <= {self.bounded.value + chance.choice((0, 1, 3, 70))}"] if self.bounded else []
        head = [self.options(), *functions, *sizes, "input ids: i32[7]", "input at: i32", *self.declarations]
        return "\n".join(head + body) + "\n"

    def options(self):
        chance = self.chance
        words = [
            f"TX_SIM_ARCH={chance.choice((75, 80, 86, 90, 90, 90, 90, 120))}",
            f"TX_SIM_MULTIPROCESSORS={chance.choice((2, 4, 4, 16, 132))}",
            f"TX_SIM_SEED={chance.randrange(1, 100)}",
            f"--schedule {chance.choice((0, chance.randrange(8), *chance.choices(range(5040), k=3)))}",
            f"--steps {chance.choice((1, 2))}",
        ]
        words += [f"-D T={self.bounded.value}"] if self.bounded else []
        words += ["--tf32"] if chance.random() < 0.05 else []
        return "# " + " ".join(words)

    # ---- Tensors

    @contextlib.contextmanager
    def writing(self, kind):
        outer, self.kind = self.kind, kind
        yield
        self.kind = outer

    def spend(self, extents, most=MOST_WORK):
        self.work += (points := volume(extents))
        if points > most or self.work > MOST_WORK:
            raise TooLarge

    def shape(self, ranks=(0, 1, 1, 2, 2, 2, 3)):
        return super().shape((2, 2, 2, 3) if self.dense and 3 in ranks else ranks)

    def pick(self, least_rank=0):
        if self.dense and not self.readable():
            self.declare(self.shape())
        return super().pick(least_rank)

    def readable(self):
        return [tensor for tensor in self.tensors if self.kinds[tensor] == self.kind]

    def add(self, prefix, shape):
        self.spend(shape, 4 * self.most_elements)
        tensor = super().add(prefix, shape)
        self.kinds[tensor] = self.kind
        return tensor

    def element_type(self):
        usual, types = (self.float, forms.FLOATS) if self.kind == REAL else (self.integer, forms.INTEGERS)
        return (
            "bool"
            if self.kind == BOOLEAN
            else self.chance.choice((usual,) * (15 if self.dense else 5) + (self.chance.choice(types),))
        )

    def data(self):
        if self.kind != REAL:
            return self.chance.choice(("whole", "bits"))
        return ("whole" if self.exact else "real") + "_wild" * (self.wild and self.chance.random() < 0.5)

    def declare(self, shape, role=None, element=None):
        roles = ("input",) if self.bounded in shape else ("input",) * 6 + ("weights",) * 3 + ("state",)
        role, tensor = role or self.chance.choice(roles), self.add(self.data(), shape)
        dimensions = brackets(extent.text for extent in shape)
        self.declarations.append(f"{role} {tensor.name}: {element or self.element_type()}{dimensions}")
        (self.states if role == "state" else self.inputs).append(tensor)
        return tensor

    def define(self, shape, text, varies=None):
        if self.kind != BOOLEAN and self.chance.random() < 0.12:
            text += f"; @ = {self.element_type()}(@)"
        return self.append(shape, text)

    def operand(self, shape):
        """More often an input than `shaped` gives, since those reach the tensor cores as they are."""
        return self.use(self.declare(shape)) if self.chance.random() < 0.5 else self.shaped(shape)

    # ---- Elements

    def operations(self):
        if self.kind != REAL:
            return forms.ON_INTEGERS if self.kind == INTEGER else forms.ON_BOOLEANS
        if self.wild and self.chance.random() < 0.3:
            return forms.UNGUARDED
        return forms.EXACT if self.exact and self.chance.random() < 0.85 else super().operations()

    def number(self):
        numbers = {REAL: ("0.5", "-2", "-inf" if self.wild else "1"), INTEGER: ("1", "7"), BOOLEAN: ("true",)}
        return self.chance.choice(numbers[self.kind])

    def read(self, indices):
        text = self.fitted_read(indices) if self.chance.random() < 0.45 else super().read(indices)
        return f"bool({text})" if self.kind == BOOLEAN and text.startswith(("(", "where")) else text

    def fitted_read(self, indices, needed=None):
        """Of a tensor whose shape is made for these indices, so that no subscript is out of range."""
        chance = self.chance
        names = list(needed or (name for name in indices if chance.random() < 0.75))[-4:]
        if not needed and volume(indices[name] for name in names) > self.most_elements:
            names = names[-1:]
        if chance.random() < 0.3:
            chance.shuffle(names)
        axes = [(name, indices[name]) for name in names]
        if axes and chance.random() < 0.3:
            at = chance.randrange(len(axes))
            axes[at : at + 2] = self.reshaped_axes(axes[at : at + 2])
        return self.operand([extent for _, extent in axes]).name + brackets(text for text, _ in axes)

    def reshaped_axes(self, axes):
        (name, extent), *rest = axes
        if any(extent == self.bounded for _, extent in axes):
            return axes
        count, step = extent.value, self.chance.choice((1, 2, 3, 8))
        options = [
            [(f"{name} + {step}", constant(count + step + self.chance.choice((0, 8)))), *rest],
            [(f"{name} * {step}", constant(count * step)), *rest],
            [(f"{name} // {step}", constant(count // step + 1)), *rest],
            [(f"{name} % {step * 4}", constant(step * 4)), *rest],
            [(f"{count - 1} - {name}", extent), *rest],
            [(f"{name} // {step}", constant(count // step + 1)), (f"{name} % {step}", constant(step)), *rest],
            [(f"at % {step}", constant(step)), *axes],
            [(f"(ids[{name} % 7] + {name}) % {count + 1}", constant(count + 1)), *rest],
        ]
        for other, inner in rest:
            options += [[(f"{name} * {inner.value} + {other}", constant(count * inner.value))]] * 2
            options += [[(f"{name} + {other}", constant(count + inner.value))]]
        return self.chance.choice(options)

    def subscript(self, indices, extent):
        if not indices or not extent.value or self.chance.random() > 0.04:
            return super().subscript(indices, extent)
        with self.writing(INTEGER):
            place = f"i64({self.fitted_read(indices)})"
        return self.chance.choice(((f"{place} % {extent.text}", False), (place, True)))

    def element(self, indices, depth=2):
        if depth == 0 or self.chance.random() > (0.5 if self.kind == BOOLEAN else 0.25):
            return super().element(indices, depth)
        if self.kind != BOOLEAN and self.chance.random() < 0.5:
            branches = (self.element(indices, depth - 1), self.chance.choice((self.number(), "0", "")))
            first, second = self.chance.sample([text or self.element(indices, 0) for text in branches], 2)
            return f"where({self.other(BOOLEAN, indices, depth - 1 or 1)}, {first}, {second})"
        return {REAL: self.as_real, INTEGER: self.as_integer, BOOLEAN: self.as_boolean}[self.kind](
            indices, depth - 1
        )

    def other(self, kind, indices, depth):
        with self.writing(kind):
            return self.element(indices, depth)

    def as_real(self, indices, depth):
        whole = self.other(self.chance.choice((INTEGER, INTEGER, BOOLEAN)), indices, depth)
        if indices and self.chance.random() < 0.3:
            whole = self.chance.choice(list(indices))
        options = (f"{self.element_type()}(i32({whole}) % 5)", f"((({whole} + 0) & 15) / 8)")
        return f"({self.chance.choice(options)} * {self.read(indices)})"

    def as_integer(self, indices, depth):
        roll = self.chance.random()
        if roll < 0.25 and indices:
            return f"({self.chance.choice(list(indices))} % 100 + {self.element(indices, depth)})"
        if roll < 0.5 and (inner := self.indices(self.shape((1,)))) and volume(inner.values()):
            self.spend((indices | inner).values())
            term = self.other(self.chance.choice((REAL, INTEGER)), indices | inner, 0)
            return f"{self.chance.choice(('argmax', 'argmin'))}{binding(inner)}({term})"
        return f"{self.element_type()}({self.other(self.chance.choice((REAL, BOOLEAN)), indices, depth)})"

    def as_boolean(self, indices, depth):
        if indices and self.chance.random() < 0.4:
            return f"({self.mask(*self.chance.choices(list(indices), k=2))})"
        kind = self.chance.choice((REAL, INTEGER))
        right = self.chance.choice(("0", "1", "")) or self.other(kind, indices, 0)
        return f"({self.other(kind, indices, depth)} {self.chance.choice(forms.COMPARISONS)} {right})"

    def mask(self, first, second):
        return fill(self.chance.choice(forms.MASKS), I=first, J=second)

    def reduce(self, indices, inner, depth):
        self.spend((indices | inner).values())
        if self.kind == REAL:
            return super().reduce(indices, inner, depth)
        kinds = ("any", "all") if self.kind == BOOLEAN else ("sum", "sum", "max", "min", "prod")
        text = f"{self.chance.choice(kinds)}{binding(inner)}({self.element(indices | inner, depth - 1)})"
        return f"i64({text})" if self.kind == INTEGER else text

    def scanned(self, kind, along, term):
        """Sums of unsigned integers are u64, which no signed one may meet."""
        text = super().scanned(kind, along, term)
        return f"{self.chance.choice(('i64', self.element_type()))}({text})" if self.kind == INTEGER else text

    def tame(self, kind, term, count):
        return (
            term if self.kind == INTEGER or (self.exact and count < 10) else super().tame(kind, term, count)
        )

    # ---- Statements

    def scaled(self, total, terms):
        if self.kind == INTEGER:
            return f"{self.chance.choice(('i32', 'i64'))}({total})"
        total = self.chance.choice((total, total, f"f32({total})"))
        return total if self.exact else f"{total} / {math.isqrt(terms) or 1}"

    def contract(self):
        """Factors that each take some of the indices, as in an einsum."""
        outer, inner = self.indices(self.shape((1, 2, 2, 2, 3))), self.indices(self.shape((1, 1, 1, 2)))
        self.spend((indices := outer | inner).values())
        sides = {name: self.chance.choice(((0,), (1,), (0, 1))) for name in outer}
        sides |= dict(zip(list(outer)[::-1], ((1,), (0,)), strict=False))
        factors = [
            self.fitted_read(indices, [name for name in indices if side in sides.get(name, (0, 1))])
            for side in (0, 1)
        ]
        if self.chance.random() < 0.3:
            factors[0] = fill(self.chance.choice(self.operations()[0]), **{"$": factors[0]})
        if self.chance.random() < 0.3:
            factors.append(self.element(self.some(indices), 1))
        term = " * ".join(self.chance.sample(factors, len(factors)))
        kind, term = self.chance.choice(
            (("sum", term),) * 8
            + (("min", " + ".join(factors)), ("sum", f"({' - '.join(factors)}) ** 2"), ("max", term))
            + (("sum", f"where({self.mask(*self.chance.choices(list(indices), k=2))}, {term}, 0)"),)
        )
        self.define_elements(outer, self.scaled(f"{kind}{binding(inner)}({term})", volume(inner.values())))

    def some(self, indices):
        return {name: extent for name, extent in indices.items() if self.chance.random() < 0.5}

    def product(self):
        left = self.pick(1)
        batch = [self.chance.choice((extent, constant(1))) for extent in left.shape[:-2]]
        columns = self.shape((1, 1, 1, 1, 0))
        batch = batch if columns and self.chance.random() < 0.5 else []
        self.spend((*left.shape, *columns))
        if columns and self.chance.random() < 0.5:
            right = f"transpose({self.operand((*batch, *columns, left.shape[-1])).name})"
        else:
            right = self.operand((*batch, left.shape[-1], *columns)).name
        value = self.scaled(f"({left.name} ` {right})", left.shape[-1].value)
        self.define((*left.shape[:-1], *columns), f"@ = {value}")

    def convolve(self):
        chance = self.chance
        count, (channels, filters) = chance.choice((1, 2)), chance.choices(self.extents[:2], k=2)
        places = [constant(chance.choice((1, 4, 7, 9, 16))) for _ in range(count)]
        taps = [constant(chance.randint(1, 3)) for _ in range(count)]
        stride, dilation, padding = chance.choice((1, 1, 2)), chance.choice((1, 1, 2)), chance.randint(0, 2)
        image = self.operand((batch := constant(chance.randint(1, 3)), *places, channels))
        kernel = self.operand((filters, *taps, channels))
        outer = self.indices((batch, *(constant(-(-place.value // stride)) for place in places), filters))
        inner = self.indices((*taps, channels))
        self.spend((outer | inner).values())
        (b, *moving, o), (*sliding, c) = outer, inner
        at = [f"{stride} * {p} + {dilation} * {r} - {padding}" for p, r in zip(moving, sliding, strict=True)]
        term = f"({image.name}{brackets((b, *at, c))} ?? 0) * {kernel.name}{brackets((o, *inner))}"
        self.define_elements(outer, self.scaled(f"sum{binding(inner)}({term})", volume(inner.values())))

    def attend(self):
        queries = self.pick(2)
        (*batch, _, depth), (keys, width) = queries.shape, self.chance.choices(self.extents[1:], k=2)
        self.spend((*queries.shape[:-1], keys, constant(depth.value + width.value)))
        batch = batch if self.chance.random() < 0.7 else []
        k, v = (self.operand((*batch, keys, last)).name for last in (depth, width))
        scale = 4 if self.exact else 1
        lines = [f"@_s = {queries.name} ` transpose({k}) / {scale * math.isqrt(depth.value) or 1}"]
        if self.chance.random() < 0.3:
            lines += ["@_s = " + fill(self.chance.choice(forms.UNARY), **{"$": "@_s"})]
        if self.chance.random() < 0.5:
            lines += [f"@_s[..., i, j] = where({self.mask('i', 'j')} or j == 0, @_s[..., i, j], -inf)"]
        lines += [self.chance.choice(forms.WEIGHTS), f"@ = @_p ` {v}"]
        self.define((*queries.shape[:-1], width), "; ".join(lines))

    def rows(self):
        tensor = self.pick(1)
        form = self.chance.choice(forms.ROW_FUNCTIONS + forms.MORE_ROW_FUNCTIONS)
        if "argmax" not in form or tensor.shape[-1].value:
            self.define(tensor.shape, form.replace("$", tensor.name))

    def guard(self):
        if volume((tensor := self.pick(1)).shape) and tensor.shape[-1].value < 70:
            text = f"r = sqrt($ + 1); {self.chance.choice(forms.GUARDED_FUNCTIONS)}"
            self.define(tensor.shape, text.replace("$", tensor.name))

    def shift(self):
        """A stencil or a concatenation."""
        first = self.pick(1)
        indices, at = self.indices(first.shape), self.chance.randrange(len(first.shape))
        name = list(indices)[at]

        def read(tensor, offset):
            return tensor.name + brackets(f"{n} + {offset}" if n == name else n for n in indices)

        if first.shape[at] == self.bounded or self.chance.random() < 0.5:
            offsets = self.chance.sample((-8, -2, -1, 0, 1, 2, 3), 3)
            value = " + ".join(f"({read(first, offset)} ?? {self.number()})" for offset in offsets)
        else:
            value = f"{read(first, 0)} ?? {read(self.shaped(first.shape), -first.shape[at].value)}"
            indices[name] = constant(2 * first.shape[at].value)
        self.define_elements(indices, value)

    def rearrange(self):
        if all(volume(tensor.shape) for tensor in self.readable()) and all(e.value for e in self.extents):
            super().rearrange()

    def update(self, target=None, replaces=None):
        target = target or self.pick(1)
        if target.shape and volume(target.shape):
            return self.update_of(target, self.chance.random() < 0.5 if replaces is None else replaces)
        return None

    def overwrite(self):
        self.update(replaces=True)

    def spell_update(self, target, indices, subscripts, operator, value):
        text = super().spell_update(target, indices, subscripts, operator, value)
        self.spend(indices.values())
        return re.sub(r" \* @\[.*", "", text) if self.kind == BOOLEAN else text

    def unsigned(self):
        shape = self.shape((1, 2))
        with self.writing("u64"):
            left, right = (self.use(self.declare(shape, "input", "u64")).name for _ in range(2))
            form = self.chance.choice(("$ * #", "$ // (# >> 40)", "$ % #", "max($, #)", "$ >> (# & 63)"))
            value = fill(form, **{"$": f"{left}[..., j]", "#": f"{right}[..., j]"})
            kind = self.chance.choice(("sum", "max", "min", "prod"))
            text = self.chance.choice(
                (f"{kind}[j]({value}) + {left}[..., k]", f"cum{kind}[k]({left}[..., k])")
            )
            self.append(shape, f"@[..., k] = {text}")

    def differentiate(self):
        if not any(tensor and self.kinds[tensor] == REAL for tensor, _ in self.statements):
            self.chance.choice((self.elements, self.contract, self.rows, self.product, self.attend))()
        variables = [tensor for tensor in self.inputs + self.states if self.kinds[tensor] == REAL]
        losses = [tensor for tensor, _ in self.statements if tensor and self.kinds[tensor] == REAL]
        if not variables or not losses:
            return
        self.work *= 3
        loss = f"loss{len(self.statements)}"
        self.statements.append((None, f"{loss} = {self.total(self.use(losses[-1]))} * 1.0"))
        for tensor in self.chance.sample(variables, min(len(variables), self.chance.randint(1, 3))):
            self.append(tensor.shape, f"@ = grad({loss}, {tensor.name})")

    def keep(self):
        if self.bounded not in (tensor := self.pick()).shape:
            state = self.declare(tensor.shape, "state")
            form = self.chance.choice(("$ = #", "$ += #", "$ = max($, #)", "$ = # - 2 * $"))
            self.assign(state, fill(form, **{"$": state.name, "#": tensor.name}))

    def advance(self, state):
        with self.writing(self.kinds[state]):
            value = self.update(state) if self.kind != BOOLEAN and self.chance.random() < 0.5 else None
            self.assign(state, f"{state.name} = {self.use(value or self.elements(state.shape)).name}")

    def assign(self, state, text):
        self.statements.append((None, text))
        self.states.remove(state)


def random_program(seed):
    for attempt in itertools.count():
        with contextlib.suppress(TooLarge):
            text = RandomProgram(f"{seed}/{attempt}").text()
            if re.search("^(output|state) ", text, re.MULTILINE):
                return text
