"""Random tensors and elements of every type."""

import contextlib

from tests.random import forms
from tests.random.builder import Builder, binding, brackets, constant, fill, volume

REAL, INTEGER, BOOLEAN = "real", "integer", "boolean"
MOST_WORK = 1 << 24
SHARE_OF_DENSE = 0.4  # programs whose types, shapes and statements suit the tensor cores


class TooLarge(Exception):
    pass


class TypedBuilder(Builder):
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
        self.dense, self.work = chance.random() < SHARE_OF_DENSE, 0
        if self.dense:
            self.float = chance.choice(("bf16", "bf16", "f16", self.float))
            self.integer = chance.choice(("i8", "i8", "u8"))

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
