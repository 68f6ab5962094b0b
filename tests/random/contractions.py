"""Seeded random contractions and convolutions, of every type and layout and of awkward sizes."""

import math
import random

TYPES = ("bf16", "bf16", "f16", "f32", "f8e4m3", "f8e5m2", "i8", "u8", "f64")
FLOATS = ("bf16", "f16", "f32", "f64", "f64")
LONG = (1, 5, 17, 31, 64, 65, 72, 127, 128, 129, 136, 192, 257, 264)
SHORT = (1, 2, 3, 4, 8)
MOST_WORK = 1 << 24


def epilogue(chance, kind, last):
    if kind in ("i8", "u8"):
        return chance.choice(("output y = z", "output y = i32(z)", "output y = i16(z >> 8)"))
    biased = f"input bias: f32[{last}]; output y = relu(f32(z) + bias)"
    return chance.choice(
        ("output y = z", "output y = f32(z)", "output y = silu(z); output half = z / 2", biased)
    )


def contraction(chance):
    """Each of batch, M, N and K has one or two indices, in any order."""
    sizes = {name: chance.choice(LONG) for name in "ijk"}
    sizes |= {name: chance.choice(SHORT) for name in "bmnl" if chance.random() < 0.3}

    def indices(names):
        present = [name for name in names if name in sizes]
        return chance.sample(present, len(present)) if chance.random() < 0.6 else present

    a, b, out, summed = indices("bmilk"), indices("bnjlk"), indices("bminj"), indices("lk")
    kind = chance.choice(TYPES)
    other = "i8" if kind in ("bf16", "f16") and chance.random() < 0.15 else kind
    factors = [f"x[{', '.join(a)}]", f"w[{', '.join(b)}]"]
    chance.shuffle(factors)
    text = f"""input x: {kind}{[sizes[name] for name in a]}; input w: {other}{[sizes[name] for name in b]}
    z[{", ".join(out)}] = sum[{", ".join(summed)}]({" * ".join(factors)})
    {epilogue(chance, kind, sizes[out[-1]])}"""
    return text, math.prod(sizes.values())


def convolution(chance):
    """One to three dimensions, with stride, dilation, padding and groups, channels first or last."""
    count = chance.randint(1, 3)
    places, taps = "hwd"[:count], "rst"[:count]
    lengths = [chance.choice(((64, 131), (7, 12, 16, 17), (4, 5, 8))[count - 1]) for _ in places]
    widths = [chance.choice((1, 2, 3)) for _ in places]
    stride, dilation, padding = chance.choice((1, 1, 2)), chance.choice((1, 1, 2)), chance.choice((0, 1, 2))
    batch, groups = chance.choice((1, 2, 3)), chance.choice((1, 1, 2))
    channels, filters = chance.choice((1, 3, 17, 32, 64, 72)), chance.choice((1, 16, 33, 64))
    outputs = [
        max((n + 2 * padding - dilation * (k - 1) - 1) // stride + 1, 1)
        for n, k in zip(lengths, widths, strict=True)
    ]
    first, kind = chance.random() < 0.4, chance.choice(TYPES)

    def order(lead, channel, rest):
        return ", ".join(map(str, [lead, channel, *rest] if first else [lead, *rest, channel]))

    reads = [f"{stride} * {p} + {dilation} * {t} - {padding}" for p, t in zip(places, taps, strict=True)]
    bound = [f"{p} < {n}" for p, n in zip(places, outputs, strict=True)]
    text = f"""input x: {kind}[{order(batch, groups * channels, lengths)}]
    input k: {kind}[{order(groups * filters, channels, widths)}]
    z[{order("b", "o", bound)}] = sum[c, {", ".join(taps)}](
      (x[{order("b", f"o // {filters} * {channels} + c", reads)}] ?? 0) * k[{order("o", "c", taps)}])
    {epilogue(chance, kind, outputs[-1] if first else groups * filters)}"""
    return text, batch * groups * filters * channels * math.prod(outputs) * math.prod(widths)


def declare(name, kind, indices, sizes):
    return f"input {name}: {kind}[{', '.join(str(sizes[index]) for index in indices)}]"


def dress(chance, read, indices):
    """A factor may be masked, shifted, negated or otherwise worked on."""
    first, last = indices[0], indices[-1]
    shifted = f"({read.replace(']', ' + 1]')} ?? 0)"
    masked = f"where({first} <= {last} + 2, {read}, 0)"
    return chance.choice(
        (read,) * 6 + (masked, shifted, f"-{read}", f"tanh({read})", f"exp({read} / 4)", f"{read} / 3")
    )


def network(chance):
    """One or two products of up to five factors each."""
    sizes = {name: chance.choice((2, 3, 5, 12, 17, 24, 50, 65)) for name in "ijklm"[: chance.randint(3, 5)]}
    work, names, kind = math.prod(sizes.values()), list(sizes), chance.choice(FLOATS)
    lines, products = [], []
    lines.append(f"size N = {sizes['k']}")
    sizes["k"] = "N"
    for product in range(chance.choice((1, 1, 1, 2))):
        reads = [chance.sample(names, chance.randint(1, 3)) for _ in range(chance.randint(2, 5))]
        factors = []
        for number, indices in enumerate(reads):
            name = f"{'xw'[product]}{number}"
            lines.append(declare(name, kind, indices, sizes))
            read = f"{name}[{', '.join(indices)}]"
            divides = number and chance.random() < 0.1
            factors.append(f"/ (2 + {read} ** 2)" if divides else f"* {dress(chance, read, indices)}")
        products.append(" ".join(factors)[2:])
    chance.shuffle(names)
    bound = [f"{name} < {sizes[name]}" for name in names]
    kept = chance.randint(1, len(names) - 1)
    term = f"({' + '.join(products)}){chance.choice(('', '', ' * 0.25'))}"
    lines.append(f"output y[{', '.join(bound[:kept])}] = sum[{', '.join(bound[kept:])}]({term})")
    return "\n".join(lines), work * len(products)


def chain(chance):
    """Matrices that the tensor cores take, in either layout: three in a row, or two pairs that are added."""
    sizes, kind = {name: chance.choice((48, 50, 56, 65)) for name in "ijkl"}, chance.choice(FLOATS)
    adds = chance.random() < 0.4
    reads = [chance.sample(pair, 2) for pair in (("ik", "kj") * 2 if adds else ("ik", "kl", "lj"))]
    factors = [dress(chance, f"x{n}[{', '.join(indices)}]", indices) for n, indices in enumerate(reads)]
    term = ("{} * {} + {} * {}" if adds else "{} * {} * {}").format(*factors)
    lines = [f"size N = {sizes['i']}"]
    lines += [declare(f"x{n}", kind, indices, sizes | {"i": "N"}) for n, indices in enumerate(reads)]
    summed = ", ".join(f"{name} < {sizes[name]}" for name in ("k" if adds else "kl"))
    lines.append(f"output y[i < N, j < {sizes['j']}] = sum[{summed}]({term})")
    return "\n".join(lines), math.prod(sizes.values())


def partial_product(chance):
    """A product in either layout that a mask or symmetry leaves only a part of, or that is all wanted."""
    is_gram, kind = chance.random() < 0.4, chance.choice(FLOATS)
    sizes = {name: chance.choice((66, 130, 137, 200, 264)) for name in "ijk"} | {
        "b": chance.choice((1, 1, 2))
    }
    sizes["j"] = sizes["i" if is_gram else "j"]
    work, lines = math.prod(sizes.values()), []
    lines.append(f"size N = {sizes['i']}")
    sizes |= dict.fromkeys("ij" if is_gram else "i", "N")
    a, b = ["b", *chance.sample("ik", 2)], ["b", *chance.sample("jk", 2)]
    lines += [declare("x", kind, a, sizes), declare("c", kind, "bij", sizes)]
    lines.append(declare("w", kind, "k" if is_gram else b, sizes))
    left = f"x[{', '.join(a)}]"
    right = chance.choice(("", "w[k] * ")) + left.replace("i", "j") if is_gram else f"w[{', '.join(b)}]"
    term = chance.choice(("{}", "{}", "{}", "where(j <= i + 1, {}, 0)")).format(f"{left} * {right}")
    lines.append(f"z[b, i, j] = sum[k]({term})")
    mask = chance.choice(("j <= i", "j > i + 70", "abs(i - j) < 9", "i // 64 == j // 64", "j < 60 and b < 1"))
    value = "1.5 * z[b, i, j] + c[b, i, j]"
    masked = (f"where({mask}, {value}, 0)", f"where({mask}, c[b, i, j], {value})")
    lines.append(f"output y[b, i, j] = {chance.choice((*masked, *[value] * (4 if is_gram else 1)))}")
    return "\n".join(lines), work


def reduced_product(chance):
    """Only reductions of a product are wanted, along its rows or down its columns."""
    batch, rows, columns = (
        chance.choice((1, 2, 3)),
        chance.choice((48, 64, 67, 144)),
        chance.choice((64, 70, 131, 256)),
    )
    kind, depth, weights = (
        chance.choice(FLOATS[:3]),
        chance.choice((72, 264, 520)),
        chance.choice(("", "", "b, ")),
    )
    lines = [f"size N = {rows}", f"input x: {kind}[{batch}, N, {depth}]; input bias: f32[{columns}]"]
    lines.append(f"input w: {kind}[{weights and f'{batch}, '}{depth}, {columns}]")
    lines.append(f"z[b, i, j] = sum[k](x[b, i, k] * w[{weights}k, j]) / 16 + bias[j]")
    for name in "yv"[: chance.randint(1, 2)]:
        kept, reduced = chance.choice(
            (("[b, i]", "j"),) * 3 + (("[b, j]", "i"),) * 2 + (("[j]", "b, i"), ("", "b, i, j"))
        )
        term = chance.choice(("{}", "{} - 50", "{} + 50", "tanh({})", "where(j <= i, {}, 1)")).format(
            "z[b, i, j]"
        )
        lines.append(f"output {name}{kept} = {chance.choice(('max', 'min', 'mean'))}[{reduced}]({term})")
    return "\n".join(lines), batch * rows * columns * depth


def converted_product(chance):
    """Operands with aligned rows, in any layout, that must be split, rounded, transposed or worked on."""
    sizes = {name: chance.choice((48, 72, 136, 192, 200, 264)) for name in "ijk"}
    sizes |= {name: chance.choice((2, 3)) for name in "bml" if chance.random() < 0.25}
    kind, factors = chance.choice(("f32", "f32", "f32", "bf16", "f16")), []
    lines, work = [f"size N = {sizes['i']}"], math.prod(sizes.values())
    sizes["i"] = "N"

    def present(names):
        return [name for name in names if name in sizes]

    for name, outer, own in (("x", "bml", "i"), ("w", "bl", "j")):
        indices = present(outer) + chance.sample((own, "k"), 2)
        small = chance.sample(indices, 1)
        role = "weights" if name == "w" and chance.random() < 0.4 else "input"
        lines.append(declare(name, chance.choice((kind, kind, "f32")), indices, sizes).replace("input", role))
        lines.append(declare(f"{name}s", kind, small, sizes))
        read, other = f"{name}[{', '.join(indices)}]", f"{name}s[{small[0]}]"
        value = chance.choice(
            (read, f"({read} + {other})", f"max({read}, 0.25)", f"where(k <= {own} + 9, {read}, {other})")
            + (read,) * 4 * (kind == "f32")
        )
        factors.append(value if kind == "f32" else f"{kind}({value})")
    out = present("bm") + chance.sample("ij", 2)
    lines.append(f"z[{', '.join(out)}] = sum[{', '.join(present('lk'))}]({' * '.join(factors)})")
    return "\n".join([*lines, epilogue(chance, kind, sizes[out[-1]])]), work


def random_program(generate, seed):
    chance = random.Random(seed)
    while True:
        text, work = generate(chance)
        if work <= MOST_WORK:
            return text


def sometimes_bounded(text, seed):
    """Gives a text whose first line sets N, and its sizes."""
    size, _, rest = text.partition("\n")
    return (f"size N <= 300\n{rest}", f"N={size.split()[-1]}") if seed % 3 == 1 else (text, "")


def random_saving(seed):
    """Not all of the arithmetic that these spell need be done."""
    generate = (partial_product, network, reduced_product, chain)[seed % 4]
    return sometimes_bounded(random_program(generate, seed), seed)


def random_conversion(seed):
    text, sizes = sometimes_bounded(random_program(converted_product, seed), seed)
    return text, sizes + " --tf32" * (seed % 2)


def random_contraction(seed):
    return random_program(convolution if seed % 3 == 0 else contraction, seed)
