"""Seeded random programs over the whole language. The first line of each says how to run it."""

import contextlib
import itertools
import math
import re

from tests.random import forms
from tests.random.builder import Extent, binding, brackets, constant, fill, volume
from tests.random.typed_builder import BOOLEAN, INTEGER, REAL, TooLarge, TypedBuilder

SHORT = (0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8)
TILES = (64, 64, 65, 67, 72, 127, 128, 129, 136)
MEDIUM = (9, 13, 16, 17, 24, 31, 32, 33, 40, *TILES)
LONG = (192, 255, 256, 257, 264, 513, 521, 1024, 1025, 1031, 2049, 4097, 8200)


class RandomProgram(TypedBuilder):
    def __init__(self, seed):
        super().__init__(seed)
        chance = self.chance
        ranges = (chance.choice((SHORT, MEDIUM)), MEDIUM, chance.choice((SHORT, MEDIUM, MEDIUM, LONG)))
        if self.dense:
            ranges = (chance.choice((SHORT[1:], MEDIUM, TILES)), TILES, TILES + LONG[:6])
        self.extents = [constant(chance.choice(lengths)) for lengths in ranges]
        self.bounded = Extent("T", chance.choice(SHORT + MEDIUM)) if chance.random() < 0.2 else None
        self.extents += [self.bounded] * bool(self.bounded)
        for _ in range(chance.choice((1, 2, 2, 3, 3, 4, 5, 6))):
            with self.writing(chance.choice((REAL,) * 8 + (INTEGER,) * 3 + (BOOLEAN,))):
                chance.choice(self.kinds_of_statement())()
        while self.states:
            self.advance(self.states[0])

    def kinds_of_statement(self):
        kinds = [self.elements] * 4 + [self.rearrange, self.broadcast, self.overwrite]
        if self.kind != BOOLEAN:
            kinds += [self.contract, self.contract, self.product, self.scan, self.update, self.keep]
            kinds += [self.convolve, self.sort, self.shift, self.update_and_look_back]
            kinds += (
                [self.contract, self.product, self.product, self.convolve, self.deep_product] * 3 * self.dense
            )
        if self.kind == INTEGER:
            kinds += [self.unsigned]
        if self.kind == REAL:
            kinds += [self.rows, self.rows, self.attend, self.differentiate, self.differentiate]
            kinds += [self.margins, self.dequantise] + [self.layers, self.product_and_margins] * (
                1 + self.dense
            )
            kinds += [self.delicate] * (1 + 3 * self.dense)
            kinds += [self.loop, self.choose, self.choose, self.chance.choice((self.guard, self.product))]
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
        words += [f"TX_THRESHOLD_DIVISOR={chance.choice((64, 4096, 4096, 1 << 20))}"]
        words += ["TX_MISALIGN=1"] if chance.random() < 0.15 else []
        words += [f"-D T={self.bounded.value}"] if self.bounded else []
        words += ["--tf32"] if chance.random() < 0.05 else []
        return "# " + " ".join(words)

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

    def product(self, left=None, columns=None):
        left, columns = left or self.pick(1), columns or self.shape((1, 1, 1, 1, 0))
        batch = [self.chance.choice((extent, constant(1))) for extent in left.shape[:-2]]
        batch = batch if columns and self.chance.random() < 0.5 else []
        self.spend((*left.shape, *columns))
        if columns and self.chance.random() < 0.5:
            right = f"transpose({self.operand((*batch, *columns, left.shape[-1])).name})"
        else:
            right = self.operand((*batch, left.shape[-1], *columns)).name
        value = self.scaled(f"({left.name} ` {right})", left.shape[-1].value)
        self.define((*left.shape[:-1], *columns), f"@ = {value}")

    def deep_product(self):
        """Few tiles and many steps, so that the steps may be split over blocks."""
        rows, depth = self.chance.choice(self.extents[:2]), constant(self.chance.choice(LONG[5:10]))
        self.product(self.use(self.declare((rows, depth))), self.chance.choices(self.extents[:2]))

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
        fresh = self.dense and self.chance.random() < 0.6
        queries = self.use(self.declare(self.shape())) if fresh else self.pick(2)
        (*batch, _, depth), (keys, width) = queries.shape, self.chance.choices(self.extents[1:], k=2)
        keys = constant(self.chance.choice(LONG[5:10])) if self.chance.random() < 0.2 else keys
        self.spend((*queries.shape[:-1], keys, constant(depth.value + width.value)))
        batch = batch if self.chance.random() < 0.7 else []
        k, v = (self.operand((*batch, keys, last)).name for last in (depth, width))
        scale = 4 if self.exact else 1
        lines = [f"@_s = {queries.name} ` transpose({k}) / {scale * math.isqrt(depth.value) or 1}"]
        if self.chance.random() < 0.3:
            lines += ["@_s = " + fill(self.chance.choice(forms.UNARY), **{"$": "@_s"})]
        if self.chance.random() < 0.8:
            lines += [f"@_s[..., i, j] = where({self.mask('i', 'j')} or j == 0, @_s[..., i, j], -inf)"]
        lines += [self.chance.choice(forms.WEIGHTS), f"@ = @_p ` {v}"]
        self.define((*queries.shape[:-1], width), "; ".join(lines))

    def delicate(self):
        """Work that is right only if nothing is rounded but where the language allows it."""
        element, form = self.chance.choice(forms.DELICATE)
        rows, depth = self.chance.choices([constant(length) for length in (16, 24, 33, *TILES[:5])], k=2)
        self.spend((rows, depth, depth, constant(6)))
        shapes = {"$": (rows, depth), "#": (depth, depth), "~": (depth, depth)}
        names = {
            mark: self.use(self.declare(shape, "input", element)).name
            for mark, shape in shapes.items()
            if mark in form
        }
        self.append((rows, depth), fill(form, **names, E=element, D=depth.text))

    def rows(self):
        tensor = self.pick(1)
        form = self.chance.choice(forms.ROW_FUNCTIONS + forms.MORE_ROW_FUNCTIONS)
        if not re.search("argmax|median|quantile", form) or tensor.shape[-1].value:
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

    def update_and_look_back(self):
        """The old value is needed after the new one is made, so it may not be overwritten."""
        if new := self.update(old := self.pick(1)):
            indices = self.indices(old.shape)
            *leading, last = indices
            moved = brackets((*leading, f"({last} + 1) % {old.shape[-1].text}"))
            self.use(new)
            self.define_elements(indices, f"{old.name}{brackets(indices)} - 2 * {new.name}{moved}")

    def margins(self):
        """A sum down the columns, beside work along the rows."""
        matrix = self.pick(2)
        if self.chance.random() < 0.5:
            self.define(matrix.shape, self.chance.choice(forms.ROW_FUNCTIONS[:7]).replace("$", matrix.name))
        indices = self.indices(matrix.shape)
        kept = dict(list(indices.items())[-1:] if self.chance.random() < 0.8 else [])
        term = fill(
            self.chance.choice(("$",) * 20 + self.operations()[0]), **{"$": matrix.name + brackets(indices)}
        )
        summed = {name: extent for name, extent in indices.items() if name not in kept}
        self.define_elements(kept, self.scaled(f"sum{binding(summed)}({term})", volume(summed.values())))

    def product_and_margins(self):
        self.product()
        self.margins()

    def dequantise(self):
        chance, (element, packing, form) = self.chance, self.chance.choice(forms.QUANTISED)
        group, rows = chance.choice((8, 32, 64)), chance.choice(self.extents[:3])
        depth, tokens = (
            constant(group * chance.choice((1, 2, 3, 8))),
            constant(chance.choice((1, 1, 2, 5, 17))),
        )
        with self.writing(INTEGER):
            packed = self.use(self.declare((rows, constant(depth.value // packing)), "weights", element))
        scale = self.operand((rows, constant(depth.value // group)))
        x = self.operand((tokens, depth))
        weight = f"({fill(form, **{'#': packed.name})}) * {scale.name}[n, k // {group}]"
        total = self.scaled(f"({x.name} ` transpose(@_w))", 64 * depth.value)
        self.define((tokens, rows), f"@_w[n, k < {depth.text}] = {weight}; @ = {total}")

    def layers(self):
        start, count = self.pick(2), self.chance.randint(2, 4)
        if (width := start.shape[-1]) != self.bounded and width.value:
            self.spend((*start.shape, width, constant(count)))
            weights = self.use(self.declare((constant(count), width, width), "weights"))
            body = fill(self.chance.choice(forms.LAYERS), **{"#": weights.name})
            self.define(start.shape, f"@ = {start.name}; for l < {count} {{ {body} }}")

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
