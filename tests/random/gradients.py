"""Seeded random differentiable programs in f64, which use all of the language that has a derivative."""

from tests.random.builder import Builder, Extent, binding, brackets, constant, volume
from tests.random.forms import FUNCTIONS

SMALL, LARGE = (1, 2, 2, 3, 3, 4, 4, 5, 6), (1, 2, 3, 4, 8, 16, 33, 40, 64, 67)
SHARE_OF_VARIABLES = 0.4  # among intermediates


class RandomGradient(Builder):
    """`variables` are those that the loss is differentiated by."""

    def __init__(self, seed, lengths=SMALL):
        super().__init__(seed)
        chance, self.inputs, self.variables = self.chance, [], []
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
            self.choose,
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

    def declare(self, shape):
        tensor = self.add("x", shape)
        self.inputs.append(tensor)
        self.variables.append(tensor)
        return tensor

    def define(self, shape, text, varies=None):
        tensor = self.append(shape, text)
        if self.chance.random() < SHARE_OF_VARIABLES if varies is None else varies:
            self.variables.append(tensor)
        return tensor

    def define_elements(self, indices, value):
        """A variable must be neither mere numbers nor a second name for another value."""
        is_new = value.startswith(("sum", "mean", "prod", "cum")) and volume(indices.values()) > 1
        varies, first = self.chance.random() < SHARE_OF_VARIABLES, self.inputs[0]
        if volume(indices.values()) == 1 or (varies and not is_new):
            value += f" + 0.3 * {first.name}{brackets('0' for _ in first.shape)}"
        return self.define(indices.values(), f"@{binding(indices)} = {value}", varies)
