"""Seeded random programs on groups, each with a twin that spells out every member."""

import random
import re

import numpy as np

from tests.random.builder import fill
from tests.random.forms import BINARY, FUNCTIONS, UNARY

NAMES = ("w", "b", "h.0.w", "h.1.w", "h.10.w", "h.2.norm.b", "w.scale")
GROUP = re.compile(r"<(\w+)>")


class RandomGroups:
    """In a statement, `<g>` is a group: itself in one program, and each member in turn in the other."""

    def __init__(self, seed, extents=(1, 2, 5, 33)):
        chance = self.chance = random.Random(seed)
        values = np.random.default_rng(seed)
        self.checkpoint = {
            name: values.normal(size=chance.choices(extents, k=chance.randint(0, 3)))
            for name in chance.sample(NAMES, chance.randint(1, 4))
        }
        self.parts = chance.choice((0, 0, 1, 3))
        shape = chance.choices(extents, k=chance.randint(0, 2))
        self.checkpoint |= {f"e.{part}.w": values.normal(size=shape) for part in range(self.parts)}
        self.members = range(len(self.checkpoint))
        self.grouped = [FUNCTIONS, "state model.*: f64; state m.*: f64[model]; state step: i32"]
        self.spelled = [FUNCTIONS, "weights file.*; state step: i32"]
        for at, (name, tensor) in enumerate(self.checkpoint.items()):
            self.spelled += [f"state model_{at}, m_{at}: f64{list(tensor.shape)}"]
            self.spelled += [f'if step == 0 {{ model_{at} = file["{name}"] }}']
        self.groups = ["model", "m"]
        for number in range(chance.randint(2, 5)):
            kinds = [self.combine, self.call, self.normalise, self.differentiate, self.choose]
            chance.choice(kinds + [self.stack] * min(self.parts, 2))(f"g{number}")
            self.groups.append(f"g{number}")
        self.add(f"<m> = 0.5 * <m> + {self.value()}; <model> += {self.value()}")
        self.add("step += 1")

    def add(self, text, spelled=None):
        self.grouped.append(GROUP.sub(r"\1", text))
        members = self.members if GROUP.search(spelled or text) else [0]
        self.spelled += [GROUP.sub(rf"\1_{at}", spelled or text) for at in members]

    def pick(self):
        return f"<{self.chance.choice(self.groups)}>"

    def value(self, first=None, second=None):
        form = self.chance.choice(self.chance.choice((UNARY, BINARY)))
        return fill(form, **{"$": first or self.pick(), "#": second or self.pick()})

    def total(self, name, term):
        terms = [GROUP.sub(rf"\1_{at}", f"sum[...](({term})[...])") for at in self.members]
        self.add(f"{name} = total({term})", f"{name} = {' + '.join(terms)}")

    def combine(self, name):
        self.add(f"<{name}> = {self.value()}")

    def call(self, name):
        body = f"if rank(p) > 1 {{ p = softmax(p) }}; return {self.value('p', 'q')}, k * q"
        self.add(f"def {name}(p, q, k) {{ {body} }}")
        arguments = f"{self.pick()}, {self.pick()}, k = 0.5"
        self.add(f"<{name}>, <m> = each({name}, {arguments})", f"<{name}>, <m> = {name}({arguments})")

    def normalise(self, name):
        self.total("norm", f"{self.pick()} ** 2")
        self.add(f"<{name}> = {self.pick()} / sqrt(1 + norm)")

    def differentiate(self, name):
        self.total("loss", f"sin(<model> + {self.value()})")
        self.add(f"<{name}> = grad(loss ** 2, <model>) / (1 + abs(loss))")

    def stack(self, name):
        group, first = self.chance.choice(self.groups), len(self.members) - self.parts
        terms = (f"total(sin({part + 1} * {group}_{first + part}))" for part in range(self.parts))
        stacked = f"parts[n, ...] = (n + 1) * stack({group}.e).w[n, ...]; loss = total(sin(parts))"
        self.add(stacked, f"loss = {' + '.join(terms)}")
        self.add(f"<{name}> = grad(loss ** 2, <{group}>) / (1 + abs(loss))")

    def choose(self, name):
        self.add(f"<{name}> = {self.pick()}; if step % 2 == 0 {{ <{name}> = {self.value()} }}")
